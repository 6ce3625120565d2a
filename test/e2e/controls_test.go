package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestControlsAreObeyedByEveryEnforcerAndSurviveARebuild(t *testing.T) {
	t.Parallel()
	const page = "controls.md"
	r, s := newReader(t), &consoleSystem{system: newSystem(t, stores{})}
	s.console = s.dev
	s.writePolicy(strings.Replace(blocks(t, page, "yaml")[0], "{plan: team}", "{plan: team, timezone: "+noon.Location().String()+"}", 1))
	s.dev.start()
	s.dev.awaitHealthy()
	both := []*process{s.dev, s.startEnforcer("second")}
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config())
	r.read("127.0.0.1:8080", s.dev.http)
	r.open()
	r.untyped = map[string][]string{page: r.untyped[page]}

	// expect waits until each enforcer has read the log so far, which a later block shows. Its very next answer must
	// then obey, whatever lease or cached denial it holds.
	client, marks := quotaledgerv1.NewControlsClient(s.dev.conn), 0
	expect := func(call *request, reason string) (last *answer) {
		t.Helper()
		marks++
		mark := fmt.Sprint("mark-", marks)
		_, err := client.SetBlock(t.Context(), &quotaledgerv1.BlockRequest{Id: mark, Reason: "test", Match: map[string]string{"app": mark}})
		must(t, err)
		written := time.Now()
		for _, p := range both {
			eventually(t, "the block is obeyed", func() bool { return p.check(t, &request{App: mark}).GetReason() == "blocked" })
			last = p.check(t, call)
			equal(t, "the reason", last.GetReason(), reason)
		}
		t.Logf("both enforcers obeyed after %s", time.Since(written))
		return last
	}
	explain := func(a *answer, words ...string) {
		t.Helper()
		s.awaitRows("SELECT count() FROM decisions WHERE decision_id = '"+a.GetDecisionId()+"'", "(1)")
		s.awaitRows("SELECT count() FROM blocks WHERE id LIKE 'mark-%'", fmt.Sprintf("(%d)", marks))
		s.run("explain", a.GetDecisionId()).expect(0, words...)
	}

	key := &request{Tenant: "acme", App: "key-7"}
	equal(t, "allowed before the block", send(t, 100, 2, key, both...).allowed(), 100)
	r.through(page, "app=key-7").expect(0, "in_force")
	denied := expect(key, "blocked")
	equal(t, "denied by", denied.GetDeniedBy(), "leak-7")
	r.through(page, "--all").expect(0)
	expect(&request{Tenant: "acme", Attributes: map[string]string{"phone": "+15550100"}}, "blocked")
	r.through(page, "--end leak-7").expect(0, "ended")
	expect(key, "ok")
	explain(denied, `by block "leak-7"`, "the key leaked", "since ended")
	r.through(page, "--list").expect(0, "leak-7")
	r.through(page, "/v1/blocks").expect(0, `"status":"in_force"`)
	r.through(page, "DELETE").expect(0, `"status":"ended"`)

	// Each call costs 1.00.
	web := &request{Tenant: "acme", App: "web", Usage: map[string]int64{"tokens": 500}}
	eventually(t, "the budget is spent", func() bool { return send(t, 110, 2, web, both...).allowed() == 0 })
	r.through(page, "250.00").expect(0, "in_force")
	explain(expect(web, "ok"), `"web-budget" set limit "budget" for "app=web" to 250.00 USD`, "the customer's own budget")
	r.through(page, "--dry-run").expect(0, "nothing was written")
	equal(t, "allowed under the override", send(t, 20, 2, web, both...).allowed(), 20)
	r.through(page, "--end web-budget").expect(0, "ended")
	expect(web, "quota")
	r.through(page, "/v1/overrides").expect(0, `"value":"50.00"`)
	r.through(page, "tenant=acme").expect(0, "b-2", "web-budget")
	r.shell("quotaledger override acme --limit budget --value 10000.01 --reason more").expect(2, "--value", "10000")

	r.through(page, "--limit burst").expect(0)
	r.through(page, "--limit daily").expect(0, "case-82")
	r.through(page, "--list").expect(0, "runaway")
	r.shell("quotaledger reset acme --limit budget --subject app=web --id again --reason refund --api "+s.dev.grpc).expect(0, "122.00")
	explain(expect(web, "ok"), "gave 122.00 USD of room back")
	s.verify()
	r.through(page, "FROM blocks").expect(0, "scraper")
	r.expectAllTyped()
	code, changes := s.fetch("", http.MethodGet, "/console/changes", "")
	equal(t, "the Changes page has the controls", code == http.StatusOK && strings.Contains(changes, "end of block") && strings.Contains(changes, "to 250"), true)

	rebuilt := s.onAnEmptyLedger()
	rebuilt.rebuild().expect(0)
	for _, view := range []string{"overrides", "blocks", "resets"} {
		query := "SELECT * FROM " + view + " ORDER BY starts_at"
		rows := s.rows(query)
		if again := rebuilt.rows(query); len(rows) < 2 || !slices.Equal(rows, again) || strings.Contains(strings.Join(rows, ""), "15550100") {
			t.Errorf("%s has %v, and after a rebuild %v", view, rows, again)
		}
	}
}
