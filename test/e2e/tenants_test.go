package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const contractsPolicy = `
default_plan: free
plans:
  free: {currency: USD, limits: {calls: {quota: 15/month}}}
  starter: {currency: USD, fee: 30, limits: {calls: {quota: 1000/month, overage: {price: 0.05}}}}
  pro: {currency: USD, fee: 300, limits: {calls: {quota: 20000/month, overage: {price: 0.02}}}}
  ten: {currency: USD, limits: {calls: {quota: 10/month, overage: {price: 1}}}}
  tokyo: {currency: JPY, fee: 10000, limits: {calls: {quota: 1000/month}}}
tenants:
  haggler: {plan: pro, limits: {calls: {overage: {price: 0.01}}}}
`

// contracts is a system whose tenants change. Their windows are months, in UTC until they say otherwise.
type contracts struct {
	*consoleSystem
	// month is the start of the open period.
	month time.Time
}

func TestChangingATenant(t *testing.T) {
	t.Parallel()
	now := time.Now().UTC()
	s := contracts{&consoleSystem{system: newSystem(t, stores{})}, time.Date(now.Year(), now.Month(), 1, 0, 0, 0, 0, time.UTC)}
	if left := time.Until(s.month.AddDate(0, 1, 0)); left < 5*time.Minute {
		time.Sleep(left + time.Second)
		s.month = s.month.AddDate(0, 1, 0)
	}
	s.console = s.dev
	s.writePolicy(contractsPolicy)
	s.dev.start()
	s.dev.awaitHealthy()

	s.backDateAPlan()
	s.moveABillingDay()
	s.listATenantInARelease()
	s.moveToASmallerQuota()
	s.loadAnEditedList()
	s.backDateToAnotherCurrency()
	s.run("tenant", "set", "haggler", "--plan", "starter").expect(0, `keeps its own limits ["calls"] on the plan "starter"`)
	_, answer := s.fetch("", http.MethodPost, "/v1/tenants", `{"tenant": "haggler", "plan": "pro"}`)
	equal(t, answer, strings.Contains(answer, "keeps its own limits"), true)
	s.repeatAnUndoneChange()
	s.changeWithKafkaAlone()
	s.verify()
}

func (s contracts) first(months int) string {
	return s.month.AddDate(0, months, 0).Format(time.DateOnly)
}

func (s contracts) save(name, text string) string {
	path := filepath.Join(s.dir, name)
	must(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// awaitUsage waits for a tenant's plan, quota, used, included and overage.
func (s contracts) awaitUsage(tenant, want string) {
	s.t.Helper()
	var got string
	defer func() { equal(s.t, "the usage of "+tenant, got, want) }()
	eventually(s.t, tenant+" has the usage "+want, func() bool {
		usage, err := s.dev.client.Usage(s.t.Context(), &quotaledgerv1.UsageRequest{Tenant: tenant})
		must(s.t, err)
		q := usage.GetLimits()[0]
		got = fmt.Sprint(usage.GetPlan(), " ", q.GetQuota(), q.GetUsed(), q.GetIncluded(), q.GetOverage())
		return got == want
	})
}

func (s contracts) use(tenant string, units int64) *answer {
	return s.dev.check(s.t, &request{Tenant: tenant, Usage: map[string]int64{"requests": units}})
}

func (s contracts) backDateAPlan() {
	set := func(plan string, more ...string) outcome {
		return s.run(append([]string{"tenant", "set", "acme", "--plan", plan, "--at", s.first(0)}, more...)...)
	}
	awaitBill := func(plan, total string) {
		s.t.Helper()
		s.awaitRows("SELECT plan FROM tenants WHERE tenant = 'acme' AND latest", "('"+plan+"')")
		eventually(s.t, "acme's bill is "+total, func() bool {
			return strings.Contains(s.run("billing", "preview", "acme", "--format", "json").expect(0).stdout, `"total":"`+total+`"`)
		})
	}
	set("starter").expect(0, "30.00")
	s.awaitUsage("acme", "starter 1000 0 0 0")
	s.use("acme", 15000)
	awaitBill("starter", "730.00")

	set("pro", "--dry-run").expect(0, "730.00", "300.00", "-430.00", "nothing was written")
	s.run("tenant", "show", "acme").expect(0, "starter")
	set("pro").expect(0, "730.00", "300.00")
	awaitBill("pro", "300.00")
	s.awaitUsage("acme", "pro 20000 15000 15000 0")
	set("starter").expect(0, "300.00", "730.00")
	awaitBill("starter", "730.00")
	set("pro").expect(0, "730.00", "300.00")
	set("pro").expect(0, "nothing was written", "No amount changes")
	awaitBill("pro", "300.00")

	s.awaitUsage("acme", "pro 20000 15000 15000 0")
	s.use("acme", 5100)
	s.awaitUsage("acme", "pro 20000 20100 20000 100")
	awaitBill("pro", "302.00")
}

func (s contracts) moveABillingDay() {
	for _, tenant := range []string{"capped", "zoned"} {
		s.run("tenant", "set", tenant, "--plan", "free", "--at", s.first(0)).expect(0)
	}
	for _, tenant := range []string{"capped", "zoned", "unlisted"} {
		equal(s.t, "calls allowed", send(s.t, 20, 1, &request{Tenant: tenant}, s.dev).allowed(), 15)
	}
	const windows = "SELECT count(), sum(used) FROM statements WHERE tenant IN ('capped', 'zoned', 'unlisted')"
	s.awaitRows(windows, "(3,45)")
	s.run("tenant", "set", "zoned", "--timezone", "America/Lima", "--at", s.first(0)+"T00:00:00Z").expect(0, "starts at "+s.first(1))
	s.run("tenant", "set", "capped", "--billing-day", "15", "--at", s.first(0)).expect(0, "starts at "+s.first(1))
	_, answer := s.fetch("", http.MethodPost, "/v1/tenants", `{"tenant": "unlisted", "timezone": "Asia/Tokyo"}`)
	equal(s.t, answer, strings.Contains(answer, `"calendar_starts_at":"`+s.first(1)), true)
	_, answer = s.fetch("", http.MethodPost, "/v1/tenants", `{"tenant": "unused", "timezone": "Asia/Tokyo"}`)
	equal(s.t, answer, strings.Contains(answer, `"calendar_starts_at":"`), false)
	for _, tenant := range []string{"capped", "zoned", "unlisted"} {
		equal(s.t, "calls allowed after the change", send(s.t, 20, 1, &request{Tenant: tenant}, s.dev).allowed(), 0)
	}
	s.verify()
	s.expectRows(windows, "(3,45)")
}

func (s contracts) listATenantInARelease() {
	s.use("visitor", 15)
	s.awaitRows("SELECT sum(used) FROM statements WHERE tenant = 'visitor'", "(15)")
	next := s.save("next.yaml", contractsPolicy+"  visitor: {plan: free, billing_day: 15}\n  stranger: {plan: free, billing_day: 15}\n")
	published := s.run("policy", "publish", next, "--reason", "two more").expect(0, `"visitor" starts at `+s.first(1))
	equal(s.t, published.stderr, strings.Contains(published.stderr, `"stranger" starts at`), false)
	eventually(s.t, "a tenant without usage has its billing day", func() bool {
		usage, err := s.dev.client.Usage(s.t.Context(), &quotaledgerv1.UsageRequest{Tenant: "stranger"})
		return err == nil && usage.GetLimits()[0].GetWindowStart().AsTime().Day() == 15
	})
	equal(s.t, "a call past the cap is allowed", s.use("visitor", 1).GetAllowed(), false)
}

func (s contracts) moveToASmallerQuota() {
	const statement = "SELECT used, included, overage FROM statements WHERE tenant = 'shrinking'"
	s.run("tenant", "set", "shrinking", "--plan", "starter").expect(0)
	s.awaitUsage("shrinking", "starter 1000 0 0 0")
	s.use("shrinking", 40)
	s.run("tenant", "set", "shrinking", "--plan", "ten").expect(0)
	s.awaitUsage("shrinking", "ten 10 40 40 0")
	s.run("usage", "shrinking", "--format", "json").expect(0, `"included":40`, `"overage":0`)
	s.awaitRows(statement, "(40,40,0)")
	s.use("shrinking", 5)
	s.awaitUsage("shrinking", "ten 10 45 40 5")
	s.awaitRows(statement, "(45,40,5)")
}

func (s contracts) loadAnEditedList() {
	s.run("tenant", "set", "old", "--plan", "pro", "--at", s.first(-2)).expect(0)
	s.awaitRows("SELECT count() FROM periods WHERE tenant = 'old'", "(2)")
	var edited string
	for line := range strings.Lines(s.run("tenant", "list", "--format", "csv").expect(0).stdout) {
		if strings.HasPrefix(line, "tenant,") || strings.HasPrefix(line, "old,") {
			edited += strings.Replace(line, ",pro,", ",starter,", 1)
		}
	}
	path := s.save("list.csv", edited)
	shown := []string{"list.csv:2: the row repeats the time of an old record", "-270.00", "2 closed periods"}
	s.run("tenant", "load", path, "--dry-run").expect(0, shown...)
	s.run("tenant", "load", path).expect(0, shown...)
	s.awaitRows("SELECT toFloat64(sum(amount)) FROM charges WHERE tenant = 'old'", "(60)")
}

func (s contracts) backDateToAnotherCurrency() {
	s.run("tenant", "set", "moved", "--plan", "starter", "--at", s.first(-1)).expect(0)
	s.awaitRows("SELECT count() FROM periods WHERE tenant = 'moved'", "(1)")
	s.run("adjust", "moved", "--id", "goodwill", "--amount", "-5", "--reason", "goodwill").expect(0)
	s.run("tenant", "set", "moved", "--plan", "tokyo", "--at", s.first(-1)).expect(0, "JPY", "-30.00")
	s.awaitRows("SELECT currency, toFloat64(sum(amount)) FROM charges WHERE tenant = 'moved' GROUP BY ALL ORDER BY ALL", "('JPY',10000) ('USD',0)")
	s.expectPage("", "periods?tenant=moved", http.StatusOK, "30.00 USD -30.00 USD 10,000 JPY 0.00 USD 10,000 JPY")
	s.expectPage("", "period?tenant=moved&at="+s.first(-1), http.StatusOK, "Total 0.00 USD 10,000 JPY")
	s.expectPage("", "period?tenant=moved", http.StatusOK, "Total 10,000 JPY -5.00 USD")
	preview := strings.Join(strings.Fields(s.run("billing", "preview", "moved").expect(0).stdout), " ")
	equal(s.t, preview, strings.Count(preview, "total"), 2)
}

func (s contracts) repeatAnUndoneChange() {
	upgrade := fmt.Sprintf(`{"tenant": "waverer", "plan": "pro", "at": "%sT00:00:00Z", "id": "order-7"}`, s.first(2))
	s.post("/v1/tenants", upgrade, http.StatusOK)
	s.run("tenant", "set", "waverer", "--plan", "starter", "--at", s.first(2), "--id", "undo-7").expect(0)
	_, answer := s.fetch("", http.MethodPost, "/v1/tenants", upgrade)
	equal(s.t, answer, strings.Contains(answer, "a later record has replaced this one"), true)
	s.run("tenant", "set", "waverer", "--plan", "pro", "--id", "order-7").expect(0, "entered before", "starter")
	s.run("tenant", "set", "waverer", "--plan", "pro", "--id", "order-7", "--api", s.dev.grpc).expect(0, "entered before", "starter")
	s.post("/v1/tenants", `{"tenant": "waverer", "plan": "pro", "id": "undo-7"}`, http.StatusConflict)
	s.awaitRows("SELECT id, plan FROM tenants WHERE tenant = 'waverer' ORDER BY step", "('order-7','pro') ('undo-7','starter')")
	s.run("explain", "undo-7", "--tenant", "waverer").expect(0, "tenant record", "plan starter, from "+s.first(2))
}

func (s contracts) changeWithKafkaAlone() {
	whole, err := os.ReadFile(s.config())
	must(s.t, err)
	config := filepath.Join(s.dev.data, "kafka-alone.yaml")
	must(s.t, os.WriteFile(config, regexp.MustCompile(`(?m)^(clickhouse|redis)\w*:.*$`).ReplaceAll(whole, nil), 0o600))
	alone := func(args ...string) outcome { return run(s.t, s.env, append(args, "--config", config)...) }

	alone("tenant", "set", "typed", "--plan", "pro").expect(0, "the amounts cannot be shown", "typed")
	alone("tenant", "load", s.save("one.csv", "tenant,plan\nloaded,pro\n")).expect(0, "the amounts cannot be shown", "Wrote 1 records")
	s.awaitRows("SELECT count() FROM tenants WHERE tenant IN ('typed', 'loaded') AND plan = 'pro'", "(2)")
}
