package e2e

import (
	"crypto/sha256"
	"fmt"
	"html"
	"io"
	"net"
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

// oddTenant must stay text in SQL, addresses and HTML.
const oddTenant = `o'neil <b>&\ "co"`

// consoleSystem has a caller of each role that uses the console, whose token is its role's name.
type consoleSystem struct {
	*system
	// console is the process that is asked.
	console *process
	// refusal is the id of a call of acme's that was over its quota.
	refusal string
}

// startConsole makes a ledger with traffic, two releases, a credit and a closed period with overage.
func startConsole(t *testing.T) *consoleSystem {
	env := []string{"QUOTALEDGER_TOKEN=operator", "QUOTALEDGER_CALLERS_3_TENANT=acme"}
	for i, role := range []string{"operator", "finance", "viewer", "tenant"} {
		prefix := fmt.Sprintf("QUOTALEDGER_CALLERS_%d_", i)
		env = append(env, prefix+"NAME=the-"+role, prefix+"ROLE="+role, fmt.Sprintf("%sTOKEN_SHA256=%x", prefix, sha256.Sum256([]byte(role))))
	}
	s := &consoleSystem{system: newSystem(t, stores{env: env})}
	s.console = s.dev
	s.dev.start()
	s.awaitProof()
	s.run("check", "acme", "--count", "103").expect(0)
	s.run("check", "globex", "--count", "130").expect(0)
	s.post("/v1/tenants", fmt.Sprintf(`{"tenant": %q, "plan": "daily", "timezone": %q}`, oddTenant, noon.Location()), http.StatusOK)
	s.run("check", oddTenant).expect(0)

	usage := filepath.Join(s.dir, "usage.csv")
	must(t, os.WriteFile(usage, fmt.Appendf(nil, "time,tenant,units\n%s,globex,150\n", monthsAgo(2).Format(time.RFC3339)), 0o600))
	s.run("import", usage, "--actor", "ada").expect(0)
	s.run("adjust", "globex", "--id", "c1", "--amount", "-1.25", "--reason", "goodwill").expect(0)
	s.writePolicy(strings.NewReplacer("100000000/day", "200000000/day", "fee: 10.00", "fee: 10.00\n    minimum: 7654.32").Replace(standardPolicy(t)))
	s.awaitRows("SELECT max(policy_version) FROM streams", "(2)")
	s.verify()
	// Before globex's first record, only the month with usage is billed.
	s.awaitRows("SELECT count(), (SELECT count() FROM charges WHERE item = 'overage') FROM periods WHERE tenant = 'globex'", "(1,1)")
	s.refusal = strings.Trim(s.rows("SELECT decision_id FROM decisions WHERE tenant = 'acme' AND NOT allowed LIMIT 1")[0], "(')")
	return s
}

// fetch asks as a role, and follows redirects.
func (s *consoleSystem) fetch(role, method, path, body string, header ...string) (int, string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.console.http+path, strings.NewReader(body))
	must(s.t, err)
	for pair := range slices.Chunk(append(header, "Authorization", "Bearer "+role), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	return answerTo(s.t, http.DefaultClient, request)
}

func (s *consoleSystem) post(path, body string, want int, header ...string) {
	s.t.Helper()
	if strings.HasPrefix(path, "/console/") {
		header = append(header, "Content-Type", "application/x-www-form-urlencoded")
	}
	if status, text := s.fetch("operator", http.MethodPost, path, body, header...); status != want {
		s.t.Fatalf("POST %s: want %d, got %d and:\n%s", path, want, status, words(text))
	}
}

var (
	tags  = regexp.MustCompile(`<[^>]*>`)
	links = regexp.MustCompile(`<a [^>]*href="(/console/[^"]*)`)
)

// words is a page's text, with a space for each run of tags and spaces.
func words(page string) string {
	return html.UnescapeString(strings.Join(strings.Fields(tags.ReplaceAllString(page, " ")), " "))
}

func (s *consoleSystem) expectPage(role, path string, want int, wanted ...string) {
	s.t.Helper()
	status, page := s.fetch(role, http.MethodGet, "/console/"+path, "")
	if text := words(page); status != want || slices.ContainsFunc(wanted, func(w string) bool { return !strings.Contains(text, w) }) {
		s.t.Errorf("%s as %s: want %d and %q, got %d and:\n%s", path, role, want, wanted, status, text)
	}
}

// crawl follows a role's links, until it has tried each parameter of each page, and returns all that it saw.
func (s *consoleSystem) crawl(role string) string {
	var all strings.Builder
	tried := map[string]bool{}
	for queue := []string{"/console/"}; len(queue) > 0; queue = queue[1:] {
		status, page := s.fetch(role, http.MethodGet, queue[0], "")
		if status != http.StatusOK {
			s.t.Errorf("%s is led to %s, which answers %d:\n%s", role, queue[0], status, words(page))
		}
		all.WriteString(page)
		for _, match := range links.FindAllStringSubmatch(page, -1) {
			link, err := url.Parse(html.UnescapeString(match[1]))
			must(s.t, err)
			before := len(tried)
			tried[link.Path] = true
			for name := range link.Query() {
				tried[link.Path+"?"+name] = true
			}
			if len(tried) > before {
				queue = append(queue, link.RequestURI())
			}
		}
	}
	return all.String()
}

func TestTheConsoleShowsEachRoleItsPartOfTheLedger(t *testing.T) {
	t.Parallel()
	s := startConsole(t)
	if !strings.Contains(s.dev.output(), "The console is at http://"+s.dev.http+"/console/") {
		t.Errorf("dev does not print the console's address:\n%s", s.dev.output())
	}
	odd, closed := url.QueryEscape(oddTenant), strings.Trim(s.rows("SELECT toDate(period_start) + 9 FROM charges WHERE item = 'overage'")[0], "(')")
	s.expectPage("viewer", "", 200, "Calls 234", "3 calls", "1 of 1 enforcers have release 2", "globex metered 130", oddTenant)
	s.expectPage("viewer", "tenants?q=NEIL", 200, oddTenant+" daily active "+noon.Location().String()+" 1 0")
	s.expectPage("viewer", "tenant?tenant="+odd, 200, "daily 100 1 1 0 0 0 open")
	s.expectPage("viewer", "tenant?tenant=globex", 200, "monthly 100 130 100 20 10 0 open")
	s.expectPage("viewer", "calls?q="+s.refusal, 200, "Denied : too little of the quota was left", "daily allowed 100 requests a day")
	s.expectPage("viewer", "release?version=2", 200, "100000000/day 200000000/day", "minimum default (for finance)")
	s.expectPage("viewer", "outages", 200, "No outage")
	s.expectPage("viewer", "regions", 200, "No share has moved")
	// One region moves nothing, so these stand for what a rebalancer logs.
	must(t, s.ledger.Exec(t.Context(), `INSERT INTO share_records (tenant, limit_name, window_start, window_end, region, units, opening_units, of_units)
		SELECT 'acme', 'daily', today() - number, today() - number + 1, 'eu', 70 + number, 50, 100 FROM numbers(2)`))
	must(t, s.ledger.Exec(t.Context(), `INSERT INTO move_records (tenant, limit_name, lender, borrower, units, reason) SELECT 'acme', 'daily', 'us', 'eu', 20, 'demand'`))
	s.expectPage("viewer", "regions?tenant=acme", 200, "(UTC) acme daily eu 50 70 100 1970-01-01 00:00:00 Latest moves", "acme daily us eu demand 20")
	s.expectPage("finance", "release?version=2", 200, "minimum default 7654.32")
	s.expectPage("finance", "period?tenant=globex&at="+closed, 200, "30 3.00 USD", "Total 13.20 USD", "100 150 100 20 30 0 final")
	s.expectPage("finance", "period?tenant=globex", 200, "open:", "-1.25 USD")
	s.expectPage("finance", "changes", 200, "credit: -1.25 USD globex", "the-operator")
	s.awaitRows("SELECT kind, actor FROM actions", "('import','ada')")
	must(t, s.ledger.Exec(t.Context(), `INSERT INTO retirement_records SELECT 'r', now(), 'ap', 'bob', 'closed'`))
	s.expectPage("viewer", "changes", 200, "import: usage.csv", "new rows: 1 ada", "retirement: region ap bob closed")
	s.expectBarsToLeadToTheirCalls()
	s.expectPage("tenant", "", 200, "daily 100 100 100 0 0 0 open")

	s.expectPage("tenant", "tenant?tenant=globex", 403, "only about the tenant")
	others := strings.Trim(s.rows("SELECT decision_id FROM decisions WHERE tenant = 'globex' LIMIT 1")[0], "(')")
	s.expectPage("tenant", "call?tenant=acme&id="+others, 404, "no such call")
	s.expectPage("tenant", "calls?tenant=acme&outcome=all&q=globex", 200, "No call matches")
	for _, path := range []string{"?span=1y", "calls?until=soon", "calls?since=2199-01-01", "calls?page=0", "calls?outcome=x", "tenant", "release?version=x", "periods?month=May", "export?format=xls"} {
		s.expectPage("operator", path, 400, "cannot be looked up")
	}
	for _, path := range []string{"x", "release?version=9", "call?id=x", "statement?tenant=acme&limit=x"} {
		s.expectPage("operator", path, 404, "no such")
	}

	for role, hidden := range map[string][]string{"finance": {oddTenant}, "viewer": {"USD", "7654.32", "goodwill"}, "tenant": {"globex", "USD", "dev-author"}} {
		seen := s.crawl(role)
		for _, secret := range hidden {
			if strings.Contains(seen, secret) {
				t.Errorf("the pages of %s hold %q", role, secret)
			}
		}
	}

	_, exported := s.fetch("finance", http.MethodGet, "/console/export?format=csv&tenant=globex", "")
	equal(t, "the console's export", exported, s.run("billing", "export", "--tenant", "globex").expect(0, "overage").stdout)

	s.post("/console/rollback", "latest=2", http.StatusForbidden, "Sec-Fetch-Site", "cross-site")
	s.post("/console/rollback", "latest=1", http.StatusConflict)
	s.post("/console/rollback", "latest=2&reason=too+roomy", http.StatusOK)
	s.post("/console/rollback", "latest=2", http.StatusOK)
	s.post("/console/rollback", "latest=3", http.StatusConflict)
	s.awaitRows("SELECT version, restores, reason FROM releases WHERE version > 2", "(3,1,'too roomy (by the-operator, in the console)')")

	s.run("policy", "publish", s.policyFile(), "--reason", "again", "--canary", "100%").expect(0)
	s.awaitRows("SELECT max(policy_version) FROM streams", "(4)")
	s.run("check", "busy", "--count", "2").expect(0)
	s.awaitRows("SELECT calls FROM trials", "(2)")
	s.expectPage("viewer", "releases", 200, "Release 4 as a canary", "100% of the tenants", "Compared 2 calls", "Only an operator")

	s.expectAChartOfEachSubject()
	s.run("policy", "log").expect(0)
	run(t, append(slices.Clone(s.env), "QUOTALEDGER_TOPICS_PREFIX=mistyped"), "policy", "log", "--config", s.config()).expect(1, "missing topics: mistyped.entries")

	s.expectAConsoleWithoutClickHouse()
	s.expectARollbackWhileClickHouseHangs()
}

func (s *consoleSystem) expectBarsToLeadToTheirCalls() {
	_, page := s.fetch("viewer", http.MethodGet, "/console/?span=15m", "")
	bars := regexp.MustCompile(`href="/console/(calls[^"]*)" tabindex="-1"><title>([^<\n]*)\n(\d+) allowed`).FindAllStringSubmatch(page, -1)
	equal(s.t, "the overview has bars", len(bars) > 0, true)
	for _, bar := range bars {
		link, err := url.Parse(html.UnescapeString(bar[1]))
		must(s.t, err)
		start, err := time.Parse(time.DateTime, bar[2])
		must(s.t, err)
		since, err := time.Parse(time.RFC3339, link.Query().Get("since"))
		must(s.t, err)
		until, err := time.Parse(time.RFC3339, link.Query().Get("until"))
		must(s.t, err)
		equal(s.t, link.String()+" is within its bar", !since.Before(start) && until.Sub(start) <= 15*time.Second, true)
		s.expectPage("viewer", link.String(), 200, "Calls, latest first")
	}
	s.expectPage("viewer", "calls?outcome=all&since=2100-01-01&until=2100-01-02", 200, "No call matches")
	s.expectPage("viewer", "calls?outcome=all&since=2001-01-01&until=2100-01-02", 200, "Calls, latest first")
}

func (s *consoleSystem) expectAChartOfEachSubject() {
	for _, app := range []string{"web", "web", "cli"} {
		s.post("/v1/check", `{"tenant": "initech", "app": "`+app+`", "attributes": {"case": "apps"}}`, http.StatusOK)
	}
	s.awaitRows("SELECT sum(used) FROM statements WHERE tenant = 'initech' AND limit_name = 'app'", "(3)")
	_, page := s.fetch("viewer", http.MethodGet, "/console/tenant?tenant=initech&limit=app", "")
	link := regexp.MustCompile(`href="/console/(tenant\?[^"]*subject=[^"]*cli[^"]*)"`).FindStringSubmatch(page)
	if link == nil {
		s.t.Fatalf("no link leads to the subject cli:\n%s", page)
	}
	s.expectPage("viewer", html.UnescapeString(link[1]), 200, "Used 1 Allowance 5 quota 5 Included 1", "Show every subject")
}

// expectARollbackWhileClickHouseHangs starts a console beside the enforcer, on a ClickHouse that never
// answers, and has pages take every turn at it.
func (s *consoleSystem) expectARollbackWhileClickHouseHangs() {
	t := s.t
	s.run("policy", "publish", s.policyFile(), "--reason", "once more").expect(0)
	hung, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer hung.Close()
	s.console = s.newProcess("beside", "serve", "--role", "console", "--config", s.config(), "--clickhouse", "clickhouse://"+hung.Addr().String()+"?dial_timeout=10m")
	// With no --grpc, it finds the config's port taken.
	flag := slices.Index(s.console.Args, "--grpc")
	s.console.Args = slices.Delete(s.console.Args, flag, flag+2)
	s.console.start()

	must(t, hung.SetDeadline(time.Now().Add(waitLimit)))
	for range 8 {
		visitor, err := net.Dial("tcp", s.console.http)
		must(t, err)
		t.Cleanup(func() { visitor.Close() })
		_, err = io.WriteString(visitor, "GET /console/outages HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer viewer\r\n\r\n")
		must(t, err)
		query, err := hung.Accept()
		must(t, err)
		t.Cleanup(func() { query.Close() })
	}
	s.expectPage("operator", "releases", 200, "coverage is unknown", "Roll back to 5")
	s.post("/console/rollback", "latest=6", http.StatusOK)
}

// expectAConsoleWithoutClickHouse starts a second console, and takes ClickHouse away from that one alone.
func (s *consoleSystem) expectAConsoleWithoutClickHouse() {
	t := s.t
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ledger, err := url.Parse(s.clickHouse)
	must(t, err)
	cut := relay(t, listener, ledger.Host)
	ledger.Host = listener.Addr().String()
	s.console = s.newProcess("console", "serve", "--role", "console", "--config", s.config(), "--clickhouse", ledger.String())
	s.console.start()
	s.expectPage("viewer", "", 200, "Hot tenants")

	cut()
	for _, path := range []string{"", "tenants", "tenant?tenant=acme", "calls", "outages", "periods", "period?tenant=globex", "regions", "changes", "export?format=csv"} {
		s.expectPage("operator", path, 503, "The ledger cannot be read", "ClickHouse", "Try again")
	}
	status, page := s.fetch("tenant", http.MethodGet, "/console/", "")
	if status != http.StatusServiceUnavailable || strings.Contains(page, "127.0.0.1") || strings.Contains(page, "ClickHouse") {
		t.Errorf("want 503 with no cause for a tenant, got %d and:\n%s", status, words(page))
	}
	s.expectPage("operator", "releases", 200, "coverage is unknown")
	s.post("/console/rollback", "latest=4", http.StatusOK)
	s.awaitRows("SELECT restores FROM releases WHERE version = 5", "(3)")
	s.expectPage("viewer", "release?version=5", 200, "Changes from release 4", "200000000/day 100000000/day")
	s.expectPage("viewer", "release?version=4", 200, "canary, rolled back by release 5", "Governed 100%", "the figures are unknown")
}
