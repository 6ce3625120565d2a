package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAChangeIsProposedApprovedPublishedAndRolledBack(t *testing.T) {
	t.Parallel()
	s := newSystem(t, stores{})
	file := func(name string) string { return filepath.Join(s.dir, name) }
	keygen := func(name string) string {
		return strings.TrimSpace(run(t, nil, "policy", "keygen", name, "--out", file(name)).expect(0).stdout)
	}
	run(t, nil, "policy", "keygen", "both", "--role", "author,tenants").expect(2, "no other role")
	team := file("team.yaml")
	must(t, os.WriteFile(team, fmt.Appendf(nil, "keys:\n  trusted:\n    - %s\n    - %s\n", keygen("alice"), keygen("bob")), 0o600))
	run(t, nil, "policy", "keygen", "alice", "--out", file("alice")).expect(1, "exists")
	s.dev.Args = append(s.dev.Args, "--config", team)
	s.dev.start()
	s.dev.awaitHealthy()
	awaitQuota := func(want string) {
		t.Helper()
		s.run("policy", "status", "--wait", patience.String()).expect(0, "at 1 of 1 enforcers")
		a := s.dev.check(t, &request{Tenant: "acme"})
		equal(t, "in force", fmt.Sprintf("version %d, quota %d", a.PolicyVersion, a.Limits[0].Limit), want)
	}
	propose := func(name, from, to string) outcome {
		must(t, os.WriteFile(file(name+".yaml"), []byte(strings.ReplaceAll(standardPolicy(t), from, to)), 0o600))
		return s.run("policy", "propose", file(name+".yaml"), "--key", file("alice"), "--reason", name)
	}

	propose("raise", "100/day", "120/day").expect(0, "100/day -> 120/day", "version 2")
	propose("lower", "100/day", "80/day").expect(0, "version 2")
	s.run("policy", "publish", file("raise.proposal")).expect(1, "nobody has approved")
	s.run("policy", "approve", file("raise.proposal"), "--key", file("alice")).expect(1, "another person")
	for _, name := range []string{"raise.proposal", "lower.proposal"} {
		s.run("policy", "approve", file(name), "--key", file("bob")).expect(0)
	}
	s.run("policy", "publish", file("raise.proposal")).expect(0, "version 2")
	s.run("policy", "publish", file("lower.proposal")).expect(1, "was published first")
	awaitQuota("version 2, quota 120")

	s.run("policy", "rollback", "--key", file("bob")).expect(0, "version 3, with the policy of version 1")
	awaitQuota("version 3, quota 100")
	equal(t, "policy show", s.run("policy", "show").expect(0).stdout, s.run("policy", "show", "1").expect(0).stdout)
	s.run("policy", "log", "--format", "json").expect(0, `"approver":"bob"`, `"restores":1`)
	s.awaitRows("SELECT version, author, approver, restores FROM releases WHERE version > 1 ORDER BY version", "(2,'alice','bob',0) (3,'bob','',1)")

	s.run("tenant", "set", "newco", "--plan", "roomy").expect(0)
	propose("rename", "roomy", "spacious").expect(1, "roomy", "newco")
}

func TestTenantsChangeWithoutARelease(t *testing.T) {
	t.Parallel()
	s := startSystem(t, stores{})
	awaitAnswer := func(tenant, want string) {
		t.Helper()
		eventually(t, tenant+" gets "+want, func() bool {
			a := s.dev.check(t, &request{Tenant: tenant})
			return a.Reason == want && (want != "ok" || len(a.Limits) == 1 && a.Limits[0].Name == "daily")
		})
	}
	s.run("tenant", "set", "newco", "--plan", "romy").expect(1, `did you mean "roomy"`)
	s.run("tenant", "set", "newco", "--plan", "roomy", "--timezone", "Asia/Tokyo").expect(0)
	awaitAnswer("newco", "ok")
	s.run("tenant", "set", "newco", "--status", "suspended").expect(0)
	awaitAnswer("newco", "suspended")

	sheet := filepath.Join(s.dir, "customers.csv")
	must(t, os.WriteFile(sheet, []byte("Tenant;Plan;Status\r\nnewco;;Active\r\ninitech;gold;\r\n"), 0o600))
	s.run("tenant", "load", sheet).expect(1, "customers.csv:3", "nothing was written")
	s.run("tenant", "list", "--status", "suspended").expect(0, "newco")
	must(t, os.WriteFile(sheet, []byte("Tenant;Plan;Status\r\nnewco;;Active\r\ninitech;roomy;\r\n"), 0o600))
	s.run("tenant", "load", sheet).expect(0, "Wrote 2 records")
	s.run("tenant", "load", sheet).expect(0, "Wrote 0 records")
	awaitAnswer("newco", "ok")
	awaitAnswer("initech", "ok")

	s.run("tenant", "show", "newco", "--format", "csv").expect(0, "newco,roomy,active,Asia/Tokyo,1")
	s.awaitRows("SELECT plan, status FROM tenants WHERE tenant = 'newco' ORDER BY step", "('roomy','active') ('roomy','suspended') ('roomy','active')")
}
