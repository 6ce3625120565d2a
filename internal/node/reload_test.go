package node

import (
	"log/slog"
	"strings"
	"testing"

	"quotaledger/internal/access"
	"quotaledger/internal/config"
)

func TestOnlyAChangeThatWaitsAsksForARestart(t *testing.T) {
	var logged strings.Builder
	c, log := config.Default(), slog.New(slog.NewTextHandler(&logged, nil))
	c.Access.Auth = "none"
	guard, err := access.New(c.Access, log)
	if err != nil {
		t.Fatal(err)
	}
	r := &reloader{Node: &Node{options: Options{Config: c}, log: log, stores: &Stores{}, ports: &ports{guard: guard}}}
	reload := func(warns bool) {
		t.Helper()
		if err := r.apply(c, false); err != nil || strings.Contains(logged.String(), "restart") != warns {
			t.Fatalf("got %v, and logged %q", err, logged.String())
		}
	}
	reload(false)
	c.Access.Auth, c.Access.Callers = "", []access.Caller{{Name: "edge", Role: access.Gateway, TokenSHA256: strings.Repeat("ab", 32)}}
	reload(false)
	c.Enforcer.Count++
	reload(true)
}
