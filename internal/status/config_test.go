package status

import (
	"strings"
	"testing"

	"quotaledger/internal/access"
	"quotaledger/internal/config"
	"quotaledger/internal/node"
)

func TestAConfigThatServersRefuseIsNamed(t *testing.T) {
	callers := func(role access.Role) []access.Caller {
		return []access.Caller{{Name: "carol", Role: role, TokenSHA256: strings.Repeat("ab", 32)}}
	}
	for name, each := range map[string]struct {
		change         func(*config.Config)
		fault, warning string
	}{
		"default":            {change: func(*config.Config) {}},
		"mistyped role":      {change: func(c *config.Config) { c.Access.Callers = callers("helpdesk") }, fault: `callers[0] "carol": role "helpdesk"`},
		"open to all":        {change: func(c *config.Config) { c.GRPC = ":8081" }, fault: "has no callers"},
		"meant to be open":   {change: func(c *config.Config) { c.HTTP, c.Access.Auth = ":8080", "none" }},
		"a server elsewhere": {change: func(c *config.Config) { c.GRPC = "192.0.2.1:8081" }},
		"callers deleted":    {change: func(c *config.Config) { c.Token = "qlt_x" }, warning: "no callers"},
		"certificates elsewhere": {change: func(c *config.Config) {
			c.HTTP, c.Access.Callers, c.Access.TLS = ":8080", callers(access.Support), access.TLS{Cert: "absent.crt", Key: "absent.key"}
		}},
	} {
		l := &look{stores: &node.Stores{Config: config.Default()}}
		each.change(&l.stores.Config)
		if err := l.config(t.Context()); (err == nil) != (each.fault == "") || err != nil && !strings.Contains(err.Error(), each.fault) {
			t.Errorf("%s: got %v, want %q", name, err, each.fault)
		}
		if (len(l.findings) == 0) != (each.warning == "") || len(l.findings) > 0 && !strings.Contains(l.findings[0].Detail, each.warning) {
			t.Errorf("%s: got %q, want %q", name, l.findings, each.warning)
		}
	}
}
