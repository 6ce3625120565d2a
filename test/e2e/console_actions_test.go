package e2e

import (
	"crypto/sha256"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// actionsPolicy takes an overage price. The fee of pro is 1.00 for each day of this month.
func actionsPolicy(price string) string {
	return fmt.Sprintf(`
meters: {cost: {currency: USD, sum: [{meter: tokens, price: 0.01}]}}
plans:
  team:
    currency: USD
    limits:
      burst: {rate: 1/day, match: {case: burst}, adjustable: {max: 5000}}
      calls: {quota: 1000/month, overage: {price: %s}}
      spend: {quota: 5.00/month, meter: cost, overage: {}}
      budget: {quota: 1.00/month, meter: cost, per: [app], adjustable: {max: 20.00, by: tenant}}
  pro: {extends: team, fee: %d.00, limits: {calls: {quota: 2000/month}}}
tenants:
  acme: {plan: team, timezone: %[3]s}
  globex: {plan: team, timezone: %[3]s}
`, price, daysThisMonth(), noon.Location())
}

func daysThisMonth() int {
	return time.Date(noon.Year(), noon.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day()
}

// proFee is what pro costs from today to the month's end.
func proFee() string { return fmt.Sprintf("%d.00 USD", daysThisMonth()-noon.Day()+1) }

// startActions makes a ledger in which acme has a closed month of 200.00, for 4,000 calls of overage in the rows r-1 and r-2.
// Each caller's token is its name. What gives away more than 75.00 needs a second person.
func startActions(t *testing.T) *consoleSystem {
	env := []string{"QUOTALEDGER_TOKEN=operator", "QUOTALEDGER_APPROVALS_ABOVE=USD:75.00", "QUOTALEDGER_CALLERS_0_TENANT=acme"}
	for i, caller := range []string{"acme tenant false", "operator operator false", "sue support false", "sam support true", "fay finance true", "fin finance true", "val viewer false"} {
		prefix, is := fmt.Sprintf("QUOTALEDGER_CALLERS_%d_", i), strings.Fields(caller)
		env = append(env, prefix+"NAME="+is[0], prefix+"ROLE="+is[1], prefix+"MOVES_MONEY="+is[2], fmt.Sprintf("%sTOKEN_SHA256=%x", prefix, sha256.Sum256([]byte(is[0]))))
	}
	s := &consoleSystem{system: newSystem(t, stores{env: env})}
	s.console = s.dev
	s.writePolicy(actionsPolicy("0.05"))
	s.dev.start()
	s.awaitProof()
	usage := filepath.Join(s.dir, "usage.csv")
	must(t, os.WriteFile(usage, fmt.Appendf(nil, "id,time,tenant,units\nr-1,%[1]s,acme,3000\nr-2,%[1]s,acme,2000\n", monthsAgo(2).Format(time.RFC3339)), 0o600))
	s.run("import", usage).expect(0)
	s.awaitRows("SELECT count() FROM charges WHERE item = 'overage'", "(1)")
	return s
}

// awaitAnswer makes one of acme's calls until it gets the reason, and returns its id.
func (s *consoleSystem) awaitAnswer(call, reason string) (id string) {
	s.t.Helper()
	eventually(s.t, call+" is answered with "+reason, func() bool {
		_, answer := s.fetch("operator", http.MethodPost, "/v1/check", `{"tenant": "acme", `+call+`}`)
		if id = regexp.MustCompile(`"decision_id":"([^"]*)"|$`).FindStringSubmatch(answer)[1]; id == "" {
			s.t.Fatalf("%s is answered with %s", call, answer)
		}
		return strings.Contains(answer, `"reason":"`+reason+`"`)
	})
	return id
}

// screen is a page that one person has open.
type screen struct {
	s         *consoleSystem
	who, page string
	status    int
}

func (s *consoleSystem) open(who, path string) screen {
	s.t.Helper()
	status, page := s.fetch(who, http.MethodGet, "/console/"+path, "")
	return screen{s, who, page, status}
}

func (p screen) expect(status int, wanted ...string) screen {
	p.s.t.Helper()
	if text := words(p.page); p.status != status || slices.ContainsFunc(wanted, func(w string) bool { return !strings.Contains(text, w) }) {
		p.s.t.Fatalf("as %s: want %d and %q, got %d and:\n%s", p.who, status, wanted, p.status, text)
	}
	return p
}

// offers lists the labels of the page's links to forms.
func (p screen) offers() string {
	var labels []string
	for _, link := range regexp.MustCompile(`href="/console/act\?[^>]*>([^<]*)`).FindAllStringSubmatch(p.page, -1) {
		labels = append(labels, link[1])
	}
	return strings.Join(labels, ", ")
}

// follow opens the first link that has the label.
func (p screen) follow(label string) screen {
	p.s.t.Helper()
	link := regexp.MustCompile(`href="/console/([^"#]*)[^>]*>` + regexp.QuoteMeta(label) + `<`).FindStringSubmatch(p.page)
	if link == nil {
		p.s.t.Fatalf("%s has no link %q on:\n%s", p.who, label, words(p.page))
	}
	return p.s.open(p.who, html.UnescapeString(link[1]))
}

var formValues = regexp.MustCompile(`<input [^>]*?name="([^"]*)" value="([^"]*)"|(?s)<select [^>]*?name="([^"]*)"[^>]*>\s*(?:<option value="[^"]*">[^<]*</option>)*<option value="([^"]*)" selected`)

// values are those that the page's form would send.
func (p screen) values() url.Values {
	values := url.Values{}
	for _, field := range formValues.FindAllStringSubmatch(p.page, -1) {
		values.Set(field[1]+field[3], html.UnescapeString(field[2]+field[4]))
	}
	return values
}

// press sends the page's form, after typing into some fields, which are given as pairs.
func (p screen) press(step string, typed ...string) screen {
	p.s.t.Helper()
	address := regexp.MustCompile(`action="(/console/act[^"]*)"`).FindStringSubmatch(p.page)
	if address == nil {
		p.s.t.Fatalf("%s has no form on:\n%s", p.who, words(p.page))
	}
	values := p.values()
	for pair := range slices.Chunk(append(typed, "step", step), 2) {
		values.Set(pair[0], pair[1])
	}
	p.status, p.page = p.s.fetch(p.who, http.MethodPost, html.UnescapeString(address[1]), values.Encode(), "Content-Type", "application/x-www-form-urlencoded")
	return p
}

// confirmTwice confirms a review as a double click does, and returns the first answer.
func (p screen) confirmTwice() screen {
	p.s.t.Helper()
	first := p.press("confirm").expect(200, "Recorded")
	p.press("confirm").expect(200, "Recorded already")
	return first
}

func TestPeopleFinishTheirJobInTheConsole(t *testing.T) {
	t.Parallel()
	s := startActions(t)
	for who, want := range map[string]string{
		"val": "", "acme": "Set a budget", "fay": "Grant credit, Credit the bill",
		"sue": "Raise or lower a limit, Set a budget, Reset a limit, Block a key, Change the plan",
	} {
		equal(t, "the forms of "+who, s.open(who, "tenant?tenant=acme").expect(200).offers(), want)
	}
	for _, refused := range []string{"val override", "sue grant", "fay block", "acme override", "acme end-override", "acme credit"} {
		who, action, _ := strings.Cut(refused, " ")
		s.open(who, "act?tenant=acme&do="+action).expect(403, "You may not do this")
	}
	s.expectSupportToControl()
	s.expectATenantToSetBudgets()
	s.expectFinanceToCorrect()
	s.expectAChangeOfPlan()
	s.expectAnUndoToStand()

	eventually(t, "Changes has the last of them", func() bool { return strings.Contains(s.open("fay", "changes?tenant=acme").page, "asked to upgrade") })
	s.open("fay", "changes?tenant=acme").expect(200, "sue a launch", "sue the launch is over", "sue it leaked", "sue replaced", "sue our retries",
		"acme more for web", "acme not needed", "sam an apology", "fay an outage", "test traffic", "fin agreed", "fay the wrong price")

	s.console = s.newProcess("reading", "serve", "--role", "console", "--config", s.config())
	s.console.Env = append(s.console.Env, "QUOTALEDGER_KEYS_TENANTS="+filepath.Join(s.dir, "missing.key"))
	s.console.start()
	s.open("sue", "act?do=block&tenant=acme").expect(200, "cannot make changes", "keys.tenants")
	s.open("acme", "act?do=budget").expect(200, "Ask support")
}

func (s *consoleSystem) expectSupportToControl() {
	const burst = `"app": "key-7", "attributes": {"case": "burst"}`
	refused := s.awaitAnswer(burst, "rate")
	var call screen
	eventually(s.t, "the refused call has a page", func() bool {
		call = s.open("sue", "call?id="+refused)
		return call.status == http.StatusOK
	})

	wrong := call.follow("Raise or lower a limit").press("review", "value", "5,001", "expires_at", "for 2 hours", "reason", "a launch").
		expect(400, "Nothing was changed. New number: this is 5001", "as far as 5000")
	kept := wrong.values()
	equal(s.t, "what was typed", fmt.Sprint(kept["limit"], kept["value"], kept["expires_at"], kept["reason"]), "[burst] [5,001] [for 2 hours] [a launch]")
	wrong.press("review", "value", "5k", "expires_at", "soon").expect(400, "Until: ")
	wrong.press("review", "value", "5k", "reason", " ").expect(400, "Reason: this is needed")
	review := wrong.press("review", "value", "5k").expect(200, "Nothing has changed yet", "New number 5,000", "("+noon.Location().String()+")")
	s.expectRows("SELECT count() FROM overrides", "(0)")
	equal(s.t, "its value", review.press("edit").values().Get("value"), "5k")
	review.confirmTwice()
	review.press("confirm", "value", "4k").expect(409, "confirmed before, with other values")
	s.awaitRows("SELECT value, toUnixTimestamp64Micro(assumeNotNull(expires_at)) - "+review.values().Get("as_of")+", actor FROM overrides", "(5000,7200000000,'sue')")
	s.awaitAnswer(burst, "ok")
	s.open("sue", "tenant?tenant=acme").follow("End this override").press("review", "reason", "the launch is over").expect(200, "burst at 5,000").confirmTwice()

	s.awaitAnswer(burst, "rate")
	call.follow("Reset a limit").press("review", "reason", "our retries").confirmTwice()
	s.awaitAnswer(burst, "ok")

	call.follow("Block a key").press("review", "reason", "it leaked").expect(200, "Attribute app Value key-7 Until never").confirmTwice()
	s.awaitAnswer(`"app": "key-7"`, "blocked")
	s.open("sue", "tenant?tenant=acme").follow("Lift this block").press("review", "reason", "replaced").confirmTwice()
	s.awaitAnswer(`"app": "key-7"`, "ok")

	s.open("sam", "tenant?tenant=acme").follow("Grant credit").press("review", "limit", "spend", "grant", "$12.50", "paid", "10", "expires_at", "30 days", "reason", "an apology").
		expect(200, "0.00 USD 10.00 USD +10.00 USD", "Credit left on spend 0.00 USD 12.50 USD +12.50 USD").confirmTwice()
}

func (s *consoleSystem) expectATenantToSetBudgets() {
	const twoDollars = `"app": "web", "usage": {"tokens": 200}`
	s.awaitAnswer(twoDollars, "quota")
	form := s.open("acme", "tenant").follow("Set a budget")
	form.press("review", "subject", "web", "value", "20.01", "reason", "more for web").expect(400, "Budget: ", "at most 20.00")
	form.press("review", "limit", "spend", "value", "6", "reason", "more").expect(400, "Limit: ", "not a quota on which")
	form.press("review", "subject", "web", "value", "$20", "reason", "more for web").expect(200, "Account app=web Budget 20.00 USD").confirmTwice()
	s.awaitAnswer(twoDollars, "ok")

	// The API has the same rules, and no budget lifts what staff have set.
	post := func(who, path, body string, want int, words string) {
		s.t.Helper()
		if status, answer := s.fetch(who, http.MethodPost, path, `{"reason": "why", "limit": "budget", `+body+`}`); status != want || !strings.Contains(answer, words) {
			s.t.Errorf("%s %s as %s: want %d and %q, got %d and %s", path, body, who, want, words, status, answer)
		}
	}
	post("sue", "/v1/overrides", `"tenant": "acme", "id": "stop", "value": "0"`, 200, "in_force")
	post("acme", "/v1/budgets", `"tenant": "acme", "id": "stop", "value": "15.00", "subject": {"app": "web"}`, 200, "is lower, at 0.00 USD")
	post("acme", "/v1/budgets", `"tenant": "globex", "id": "b", "value": "2.00"`, 403, "only about the tenant")
	post("acme", "/v1/overrides", `"tenant": "acme", "id": "b", "value": "2.00"`, 403, "has the role tenant")
	s.awaitAnswer(twoDollars, "quota")
	s.open("acme", "act?do=budget&tenant=globex").expect(403)

	own := s.open("acme", "tenant")
	equal(s.t, "a tenant's forms", own.offers(), "Set a budget, Change this budget, Remove this budget")
	own.follow("Remove this budget").press("review", "reason", "not needed").expect(200, "budget for app=web at 15.00 USD").confirmTwice()
	s.awaitRows("SELECT toString(amount), status, actor FROM budgets ORDER BY starts_at", "('20','replaced','acme') ('15','ended','acme')")
}

func (s *consoleSystem) expectFinanceToCorrect() {
	period := s.open("fay", "period?tenant=acme&at="+monthsAgo(2).Format(time.DateOnly)).expect(200, "200.00 USD")
	period.follow("Credit the bill").press("review", "amount", "5", "reason", "an outage").expect(200, "(closed) 200.00 USD 195.00 USD -5.00 USD").confirmTwice()

	rows := s.open("fay", "statement?tenant=acme&limit=calls&at="+url.QueryEscape(monthsAgo(2).Format(time.RFC3339)))
	void := rows.follow("Void")
	equal(s.t, "the row is filled in", strings.HasPrefix(void.values().Get("ids"), "r-"), true)
	void.press("review", "ids", "r-9", "reason", "test traffic").expect(404, "Nothing was changed", "r-9")
	review := void.press("review", "ids", "r-2", "reason", "test traffic").expect(200, "It will wait for a second person", "195.00 USD 95.00 USD -100.00 USD")
	review.press("confirm").expect(200, "Waiting for approval")
	waiting := review.press("confirm").expect(200, "Waiting for approval").follow("What waits for approval").expect(200, "100.00 USD", "a colleague must approve it")
	equal(s.t, "what the one who asked may do", waiting.offers(), "Reject")
	s.open("fay", "act?do=approve&tenant=acme&target="+review.values().Get("id")).press("review", "reason", "mine").expect(403, "another person must approve")
	s.open("sue", "approvals").expect(403)
	s.open("fin", "approvals").follow("Approve").press("review", "reason", "agreed").expect(200, "Asked by fay", "195.00 USD 95.00 USD -100.00 USD").confirmTwice()

	period.follow("Credit the bill").press("review", "amount", "80.00 USD", "reason", "too generous").press("confirm").expect(200, "Waiting for approval")
	s.open("fin", "approvals").follow("Reject").press("review", "reason", "no").confirmTwice()
	s.open("fin", "approvals").expect(200, "Nothing waits", "rejected, by fin", "recorded, by fin")

	// 2,000 calls of overage are left, which now come to 40.00.
	s.writePolicy(actionsPolicy("0.02"))
	s.awaitRows("SELECT max(policy_version) FROM streams", "(2)")
	period.follow("Restate usage").press("review", "release", "2", "reason", "the wrong price").expect(200, "95.00 USD 35.00 USD -60.00 USD").confirmTwice()
	s.awaitRows("SELECT toString(sum(amount)) FROM charges WHERE tenant = 'acme' AND period_end < now()", "('35')")
}

func (s *consoleSystem) expectAChangeOfPlan() {
	s.open("sam", "act?do=plan&tenant=globex").press("review", "plan", "pro", "reason", "why").expect(200, "0.00 USD "+proFee()+" +"+proFee())
	run(s.t, []string{"QUOTALEDGER_TOKEN=sam"}, "tenant", "set", "globex", "--plan", "pro", "--dry-run", "--api", s.dev.grpc).
		expect(0, strings.TrimSuffix(proFee(), " USD"), "nothing was written")

	review := s.open("sue", "tenant?tenant=acme").follow("Change the plan").press("review", "plan", "pro", "reason", "asked to upgrade").expect(200, "not shown the amounts")
	review.confirmTwice()
	// The open window has the new plan's allowance, with no call since.
	s.open("acme", "tenant").expect(200, "Plan pro", "calls 2,000 ")
	// A reload does not undo what somebody has done since.
	s.post("/v1/tenants", `{"tenant": "acme", "plan": "team"}`, http.StatusOK)
	review.press("confirm").expect(200, "Recorded already", "another record puts the tenant on team")
	s.awaitRows("SELECT tenant, plan, actor, reason FROM tenants WHERE policy_version = 0 ORDER BY time", "('acme','pro','sue','asked to upgrade') ('acme','team','operator','')")
}

func (s *consoleSystem) expectAnUndoToStand() {
	day := noon.AddDate(0, 2, 0).Format(time.DateOnly)
	form := func() screen { return s.open("sue", "act?do=plan&tenant=globex") }
	review := func(plan, at string) screen {
		return form().press("review", "plan", plan, "at", at, "reason", "why").expect(200, "Nothing has changed yet")
	}
	expectScheduled := func(want bool) {
		s.t.Helper()
		for _, p := range []screen{form(), s.open("sue", "tenant?tenant=globex")} {
			equal(s.t, "pro is scheduled", strings.Contains(words(p.page), "moves to the plan pro"), want)
			equal(s.t, "team is scheduled", strings.Contains(words(p.page), "moves to the plan team"), false)
		}
	}
	form().expect(200, "at most an hour ago", "Credit the bill").
		press("review", "plan", "pro", "at", monthsAgo(1).Format(time.DateOnly), "reason", "why").expect(400, "over an hour ago", "Credit the bill")

	var confirmed []screen
	for range 2 {
		change := review("pro", day)
		change.confirmTwice()
		expectScheduled(true)
		review("team", day).confirmTwice()
		confirmed = append(confirmed, change)
		for _, old := range confirmed {
			old.press("confirm").expect(200, "Recorded already", "A later record has replaced this one")
		}
		expectScheduled(false)
	}
	review("pro", "now").expect(200, "lasts only until", "puts the tenant on team")
	review("pro", day).confirmTwice()
	equal(s.t, "a replaced record is named", strings.Contains(review("pro", "now").page, "lasts only until"), false)
}
