package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// changeQueries read what leaveChanges leaves. They name no column that changes with the time of day.
var changeQueries = []string{
	"SELECT tenant, limit_name, id, starts_at, expires_at, granted, used, expired, paid, actor, reason FROM grants",
	"SELECT time, tenant, limit_name, grant_id, revision, units, amount, currency FROM expiries",
	"SELECT day, tenant, limit_name, meter, term, unit_price, quantity, amount, currency FROM daily_spend",
	"SELECT time, tenant, limit_name, below, remaining, event_id FROM low_balances",
	"SELECT tenant, span_start, policy_version, actor, reason FROM price_corrections",
	"SELECT time, entry_id, kind, tenant, id, line, actor, reason FROM entry_sources",
	"SELECT time, entry_id, tenant, id, generation, usage, attributes, void_id, voided_by FROM imported_usage",
	"SELECT time, decision_id, tenant, outcome, estimate, usage FROM reservations",
	"SELECT tenant, id, kind, description, actor, reason, worth, approver FROM writes",
	"SELECT tenant, id, limit_name, value, actor, reason FROM overrides",
	"SELECT tenant, id, match, actor, reason FROM blocks",
	"SELECT tenant, id, limit_name, actor, reason FROM resets",
	"SELECT tenant, id, limit_name, subject, amount, currency, actor, reason FROM budgets",
	"SELECT time, decision_id, tenant, denied_by, cause, limit_kind, subject, asked, remaining, used, cap, size, window_start FROM denials",
}

// withPrepaidPlan adds to a policy a plan that sells tokens for money.
func withPrepaidPlan(policy, price string) string {
	return strings.Replace(policy, "\nplans:\n", `
meters:
  cost: {currency: USD, sum: [{meter: tokens, match: {model: large}, price: `+price+`}]}
plans:
  prepaid:
    currency: USD
    fee: 20.00
    negotiable: {discount: 25%}
    limits:
      rps: {rate: 100/second, adjustable: {max: 500}}
      spend: {quota: 0/month, meter: cost, excess: bill, alerts_below: [10.00]}
      budget: {quota: 100.00/month, meter: cost, per: [app], adjustable: {max: 100.00, by: tenant}}
`, 1)
}

// leaveChanges sells credit to a tenant, and corrects its usage, its price and its limits. Release 3 has the right price.
func leaveChanges(s *system) {
	t, then := s.t, monthsAgo(2)
	day := func(later int) string { return then.AddDate(0, 0, later).Format(time.DateOnly) }
	do := func(command string) {
		t.Helper()
		s.run(append(strings.Fields(command), "--reason", "asked for", "--actor", "ada")...).expect(0)
	}
	do("tenant set hooli --plan prepaid --at " + day(-9))
	do("adjust hooli --id trial --limit spend --grant 50.00 --at " + day(-9) + " --expires " + day(5))
	do("adjust hooli --id order --limit spend --grant 22.00 --paid 20.00 --expires never")
	file := filepath.Join(t.TempDir(), "tokens.csv")
	const rows = "id,time,tenant,meter,units,model\nr-1,%[1]s,hooli,tokens,1000,large\nr-2,%[1]s,hooli,tokens,500,large\n"
	must(t, os.WriteFile(file, fmt.Appendf(nil, rows, then.Format(time.RFC3339)), 0o600))
	do("import --attribute model=model " + file)
	s.awaitRows("SELECT toFloat64(sum(amount)) FROM expiries", "(35)")
	do("void hooli r-2")
	do("restate hooli --release 3 --from " + day(-9))
	s.awaitRows("SELECT toFloat64(sum(amount)) FROM expiries", "(30)")

	const event = `{"events": [{"id": %q, "time": %q, "tenant": "hooli", "attributes": {"model": "large"}, "usage": {"tokens": 400}}]}`
	code, _ := s.dev.post("/v1/events", fmt.Sprintf(event, "by-http", time.Now().Format(time.RFC3339)))
	equal(t, "the status of an event", code, 200)
	client, _ := s.readTopic("events")
	must(t, client.ProduceSync(t.Context(), &kgo.Record{
		Topic: s.kafka.Prefix + ".events", Value: fmt.Appendf(nil, event, "by-topic", time.Now().Format(time.RFC3339)),
	}).FirstErr())
	s.awaitRows("SELECT count() FROM low_balances WHERE remaining = 6", "(1)")

	do("override hooli --id more --limit rps --value 200")
	do("block hooli --id leak --match app=key-7")
	do("reset hooli --id retries --limit rps")
	do("tenant set hooli --id deal --discount 10%")
	code, _ = s.dev.post("/v1/budgets", `{"id": "cap", "reason": "asked for", "tenant": "hooli", "limit": "budget", "subject": {"app": "web"}, "value": "50.00"}`)
	equal(t, "the status of a budget", code, 200)
	leaveApprovalsAndASignOut(s)
}

// leaveApprovalsAndASignOut has a second person approve one credit, leaves another waiting, and ends a session of the console.
func leaveApprovalsAndASignOut(s *system) {
	api := s.newProcess("api", "serve", "--role", "api,console", "--config", s.config())
	api.Env = append(api.Env, "QUOTALEDGER_APPROVALS_ABOVE=USD:1.00", "QUOTALEDGER_SESSION_KEY="+strings.Repeat("test", 8))
	for i, name := range []string{"ann", "bob"} {
		prefix := fmt.Sprintf("QUOTALEDGER_CALLERS_%d_", i)
		api.Env = append(api.Env, prefix+"NAME="+name, prefix+"ROLE=finance", prefix+"MOVES_MONEY=true",
			fmt.Sprintf("%sTOKEN_SHA256=%x", prefix, sha256.Sum256([]byte(name))))
	}
	api.start()
	defer api.stop()
	for _, step := range [][2]string{
		{"ann", "adjust hooli --id approved --amount -5.00"}, {"bob", "approve hooli approved"}, {"ann", "adjust hooli --id waiting --amount -6.00"},
	} {
		run(s.t, []string{"QUOTALEDGER_TOKEN=" + step[0]}, append(strings.Fields(step[1]), "--reason", "an outage", "--api", api.grpc)...).expect(0)
	}
	ann, console := newPerson(s.t, nil), "http://"+api.http+"/console/"
	ann.expect(console+"sign-in", url.Values{"token": {"ann"}}, http.StatusOK, "ann, finance")
	ann.expect(console+"sign-out", url.Values{}, http.StatusUnauthorized, "Sign in")
}

// leaveUnheardStream runs an enforcer without Kafka for a while, and then lets it ship.
func leaveUnheardStream(s *system) {
	p := s.startEnforcer("cut-off")
	p.stop()
	args := p.Args
	p.Args = append(slices.Clone(args), "--kafka", freeAddr(s.t))
	p.start()
	s.awaitRows("SELECT count() > 0 FROM unheard_streams", "(1)")
	p.Kill()
	p.Args = args
	p.start()
	s.verify()
	p.stop()
}

// leaveShareSnapshot lengthens the shares topic until a recorder saves its state.
func leaveShareSnapshot(s *system) {
	const recordsBetweenSnapshots = 4096
	fence, err := proto.Marshal(&ledgerv1.ShareRecord{Format: 1, TimeUs: time.Now().UnixMicro(), Body: &ledgerv1.ShareRecord_Fence{Fence: "ap"}})
	must(s.t, err)
	client, _ := s.readTopic("shares")
	records := make([]*kgo.Record, recordsBetweenSnapshots)
	for i := range records {
		records[i] = &kgo.Record{Topic: s.kafka.Prefix + ".shares", Value: fence}
	}
	must(s.t, client.ProduceSync(s.t.Context(), records...).FirstErr())
	s.awaitRows("SELECT count() > 0 FROM share_snapshots", "(1)")
}
