package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// After its proof the reconciler makes no pass here, and the biller none after its first, so only the writers put anything in force.
func TestAWriteIsInForceWhenItReturns(t *testing.T) {
	t.Parallel()
	s := newSystem(t, stores{env: []string{
		"QUOTALEDGER_RECONCILER_RAISE_EVERY=1h", "QUOTALEDGER_RECONCILER_SEAL_EVERY=1h", "QUOTALEDGER_BILLING_SCHEDULE=@every 24h", "QUOTALEDGER_RECORDER_LINGER=1s",
	}})
	s.writePolicy(`
plans:
  small: {limits: {total: {quota: 100/lifetime}}}
  other: {limits: {elsewhere: {quota: 500/lifetime}}}
default_plan: small
`)
	s.dev.start()
	s.dev.awaitHealthy()
	remaining := func() int64 {
		usage, err := s.dev.client.Usage(t.Context(), &quotaledgerv1.UsageRequest{Tenant: "acme"})
		must(t, err)
		return usage.GetLimits()[0].GetRemaining()
	}
	rows, earlier := filepath.Join(s.dir, "usage.csv"), time.Now().Add(-time.Hour).UTC()
	must(t, os.WriteFile(rows, fmt.Appendf(nil, "id,time,tenant,units\nrow,%s,acme,60\n", earlier.Format(time.RFC3339)), 0o600))
	before := earlier.Add(-time.Hour).Format(time.RFC3339)
	s.run("tenant", "set", "acme", "--plan", "small", "--at", before).expect(0)

	for _, c := range []struct {
		command   string
		remaining int64
	}{
		{"import ROWS", 40},
		{"adjust acme --id added --limit total --usage 30", 10},
		{"adjust acme --id top-up --limit total --grant 5", 15},
		{"adjust acme --id less --limit total --usage -20", 35},
		{"void acme row", 95},
		{"adjust acme --id over --limit total --usage 120 --at " + earlier.Format(time.RFC3339), 0},
		{"adjust acme --id credit --limit total --grant 70 --expires never --at " + before, 45},
		{"void acme credit", 0},
		{"tenant set acme --plan other --at " + before, 500},
	} {
		args := append(strings.Fields(c.command), "--reason", "test")
		if args[1] == "ROWS" {
			args[1] = rows
		}
		began := time.Now()
		out := s.run(args...).expect(0)
		t.Logf("%s took %s", c.command, time.Since(began))
		if got := remaining(); got != c.remaining {
			t.Fatalf("after %q, %d remain, want %d: %+v", c.command, got, c.remaining, out)
		}
	}

	s.run("adjust", "acme", "--id", "away", "--limit", "elsewhere", "--grant", "1", "--reason", "test", "--redis", "redis://"+freeAddr(t)).expect(0, "not yet in force")
	s.awaitRows("SELECT count() FROM adjustments WHERE id = 'away'", "(1)")
}
