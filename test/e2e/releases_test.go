package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
	"quotaledger/test/storetest"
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
		s.run("policy", "status", "--wait", waitLimit.String()).expect(0, "at 1 of 1 enforcers")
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
		s.run("policy", "approve", file(name), "--key", file("bob")).expect(0, "Approved by bob: version 2, which alice proposed")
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

func TestWithoutKafkaADamagedReleaseGivesWayToTheOneBeforeAndNeverToNone(t *testing.T) {
	t.Parallel()
	kafka := storetest.PrivateKafka(t)
	s := startSystem(t, stores{kafka: &kafka.KafkaStore})
	enforcer := s.startEnforcer("alone")
	s.run("policy", "publish", s.variant("more", "100/day", "120/day"), "--reason", "more").expect(0)
	s.awaitRows("SELECT count() FROM streams", "(2)") // The command waits only for the enforcers that it knows of.
	s.run("policy", "status", "--wait", waitLimit.String()).expect(0, "at 2 of 2 enforcers")
	saved := func(version int) string {
		return filepath.Join(enforcer.data, "releases", fmt.Sprintf("%010d.release", version))
	}
	eventually(t, "the release is saved", func() bool { _, err := os.Stat(saved(2)); return err == nil })
	kafka.Stop()
	damage := func(version int) {
		enforcer.Kill()
		must(t, os.Truncate(saved(version), 100))
	}
	damage(2)
	enforcer.start()
	equal(t, "allowed under version 1", send(t, 110, 1, &request{Tenant: "acme"}, enforcer).allowed(), 100)
	equal(t, "it says so", strings.Contains(enforcer.output(), "ignoring a saved release"), true)
	damage(1)
	run(t, enforcer.Env, enforcer.Args[1:]...).expect(1, "Kafka")
}

func TestTenantsChangeWithoutARelease(t *testing.T) {
	t.Parallel()
	s := startSystem(t, stores{})
	s.keepTenantsByCommand()
	s.keepTenantsOverGRPCAndHTTP()
}

func (s *system) keepTenantsByCommand() {
	t := s.t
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
	s.run("tenant", "load", sheet, "--dry-run", "--format", "csv").expect(0, "initech,roomy,", "Would write 2 records")
	s.run("tenant", "load", sheet).expect(0, "Wrote 2 records")
	s.run("tenant", "load", sheet).expect(0, "Wrote 0 records")
	awaitAnswer("newco", "ok")
	awaitAnswer("initech", "ok")

	s.run("tenant", "show", "newco", "--format", "csv").expect(0, "newco,roomy,active,Asia/Tokyo,1")
	s.awaitRows("SELECT plan, status FROM tenants WHERE tenant = 'newco' ORDER BY step", "('roomy','active') ('roomy','suspended') ('roomy','active')")
}

func (s *system) keepTenantsOverGRPCAndHTTP() {
	t := s.t
	client := quotaledgerv1.NewTenantsClient(s.dev.conn)
	call := func(method, path, body string, wantStatus int, want string) {
		t.Helper()
		r, err := http.NewRequestWithContext(t.Context(), method, "http://"+s.dev.http+path, strings.NewReader(body))
		must(t, err)
		response, err := http.DefaultClient.Do(r)
		must(t, err)
		defer response.Body.Close()
		if got, _ := io.ReadAll(response.Body); response.StatusCode != wantStatus || !strings.Contains(string(got), want) {
			t.Errorf("%s %s %s: %d %s", method, path, body, response.StatusCode, got)
		}
	}
	for range 2 {
		call("POST", "/v1/tenants", `{"tenant": "a/b", "plan": "roomy", "billing_day": 9}`, 200, `"status":"active"`)
	}
	equal(t, "the new tenant's quota", s.dev.check(t, &request{Tenant: "a/b"}).Limits[0].Limit, 100000000)
	call("POST", "/v1/tenants", `{"tenant": "a/b", "status": "closed", "at": "2150-01-01T00:00:00Z"}`, 200, `"status":"closed"`)
	call("POST", "/v1/tenants", `{"tenant": "c", "plan": "gold"}`, 400, `"field":"plan"`)
	call("POST", "/v1/tenants", `{"tenant": "c", "plan": "roomy", "limits": {}}`, 400, `"field":"limits"`)
	call("GET", "/v1/tenant?tenant=c", "", 404, "no record")
	call("GET", "/v1/tenant?tenant=a%2Fb", "", 200, `"billing_day":9`)
	call("GET", "/v1/tenants?plan=roomy", "", 400, "after")
	_, err := client.Set(t.Context(), &quotaledgerv1.Tenant{Tenant: "c", Timezone: "Mars"})
	equal(t, "an unknown zone", status.Code(err), codes.InvalidArgument)
	got, err := client.Get(t.Context(), &quotaledgerv1.GetTenantRequest{Tenant: "a/b"})
	must(t, err)
	equal(t, "records and status", fmt.Sprintf("%d %s", len(got.Records), got.Current.Status), "2 active")

	many := []byte("tenant,plan\n")
	for i := range 6000 {
		many = fmt.Appendf(many, "t%d,daily\n", i)
	}
	must(t, os.WriteFile(filepath.Join(s.dir, "many.csv"), many, 0o600))
	s.run("tenant", "load", filepath.Join(s.dir, "many.csv")).expect(0)
	first, err := client.List(t.Context(), &quotaledgerv1.ListTenantsRequest{})
	must(t, err)
	rest, err := client.List(t.Context(), &quotaledgerv1.ListTenantsRequest{After: first.Next})
	must(t, err)
	listed := strings.Count(s.run("tenant", "list", "--format", "json").expect(0).stdout, "\n")
	equal(t, "the pages", fmt.Sprint(len(first.Tenants), len(rest.Tenants), rest.Next), fmt.Sprint(5000, listed-5000, ""))
}
