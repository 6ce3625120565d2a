package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"quotaledger/test/storetest"
)

// manualPolicy has the plans, limits and meters that the manual's commands name.
const manualPolicy = `
plans:
  free:
    limits:
      daily: {quota: 500/day}
  pro:
    currency: USD
    fee: 49.00
    limits:
      daily: {quota: 50000/day, overage: {max: 100000, price: 0.002}}
      tokens: {quota: 1000000/month, meter: tokens}
      budget: {quota: 1000/month, per: [app]}
tenants:
  acme: {plan: pro}
`

// manual is one `dev`, and a reader who tries every page on it.
type manual struct {
	*reader
	s *system
	// hookStatus is what the webhook answers.
	hookStatus atomic.Int32
}

func TestEveryCommandOfTheManualWorksAsWritten(t *testing.T) {
	t.Parallel()
	m := &manual{reader: newReader(t)}
	m.open("getting-started.md", "adjustments.md", "backend.md", "backend-guide.md", "controls.md", "correcting.md", "credit.md", "deploying.md", "llm.md") // Each of those has a `dev` and a test of its own.
	m.needNoStores()
	m.start()
	m.callAndImport()
	m.bill()
	m.deliver()
	m.report()
	m.replay()
	m.release()
	m.operate()
	m.keepTenants()
	m.query()
	m.expectAllTyped()
}

func (m *manual) needNoStores() {
	m.through("access.md", "token").expect(0, "token_sha256")
	must(m.t, os.Mkdir(m.path("config"), 0o700))
	m.save("config/api.yaml", "domain: api\ndescriptors:\n  - key: user\n    rate_limit: {unit: minute, requests_per_unit: 60}\n")
	m.through("envoy-ratelimit.md", "from-envoy").expect(0)
	m.shell("quotaledger policy check policy.yaml && cat policy.yaml").expect(0, "60/minute")
	m.parse("envoy-ratelimit.md", "quotaledger dev")
	m.parse("console.md", "quotaledger serve")
	m.save("policy.yaml", manualPolicy)
	m.through("billing.md", "billing quote").expect(0, "109.00")
	m.save("money.yaml", blocks(m.t, "money.md", "yaml")[0])
	m.through("money.md", "spend=120.50").expect(0, "115.50")
	m.through("money.md", "--count").expect(0, "input_tokens (model: large)", "12.50", "22.75")
}

// start runs `dev` with the keys that the manual makes, and with sinks that stand for its webhook and for Stripe.
func (m *manual) start() {
	var trusted []string
	for _, name := range []string{"alice", "bob", "ci", "signup"} {
		trusted = append(trusted, strings.TrimSpace(m.through("releases.md", "keygen "+name).expect(0).stdout))
	}
	m.hookStatus.Store(http.StatusGone)
	sinks := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/erp" {
			w.WriteHeader(int(m.hookStatus.Load()))
		}
		fmt.Fprint(w, "{}")
	}))
	m.t.Cleanup(sinks.Close)
	m.save("stripe.csv", "tenant,customer\nacme,cus_1\n")
	const hook, stripe = "QUOTALEDGER_BILLING_WEBHOOKS_0_", "QUOTALEDGER_BILLING_STRIPE_"
	m.s = newSystem(m.t, stores{env: []string{
		"QUOTALEDGER_KEYS_TRUSTED=" + strings.Join(trusted, ","),
		hook + "NAME=erp", hook + "URL=" + sinks.URL + "/erp", hook + "TYPES=period.adjusted", hook + "SECRETS=whsec_" + strings.Repeat("test", 8),
		stripe + "KEY=sk_test_manual", stripe + "URL=" + sinks.URL, stripe + "AMOUNTS=USD:billed_cents", stripe + "CUSTOMERS=" + m.path("stripe.csv"),
	}})
	m.s.writePolicy(manualPolicy)
	m.s.dev.start()
	// dev has written these keys and its own to its config. For commands, the variable would hide dev's own.
	m.s.env = slices.DeleteFunc(slices.Clone(m.s.env), func(v string) bool { return strings.HasPrefix(v, "QUOTALEDGER_KEYS_TRUSTED=") })
	m.s.dev.awaitHealthy()
	m.env = append(m.env, "QUOTALEDGER_CONFIG="+m.s.config())
	m.read("127.0.0.1:8080", m.s.dev.http)
	m.read("localhost:8080", m.s.dev.http)
}

func (m *manual) callAndImport() {
	m.through("api.md", "/v1/check").expect(0, `"allowed":true`)
	var reserved struct{ Ticket string }
	must(m.t, json.Unmarshal([]byte(m.through("api.md", "reserve").expect(0).stdout), &reserved))
	m.read("TICKET", reserved.Ticket)
	m.through("api.md", "/v1/settle").expect(0, `"reason":"ok"`)

	m.untyped["importing.md"] = slices.DeleteFunc(m.untyped["importing.md"], isAboutEvents)
	m.save("usage.csv", blocks(m.t, "importing.md", "csv")[0])
	m.through("importing.md", "--dry-run").expect(0)
	m.s.verify()
	const imported = "SELECT meter, sum(units) FROM usage_entries WHERE kind = 'import' GROUP BY meter ORDER BY meter"
	m.s.expectRows(imported, "")
	m.through("importing.md", "usage.csv").expect(0)
	m.s.awaitRows(imported, "('requests',120) ('tokens',48000)")
	m.save("llm.csv", blocks(m.t, "importing.md", "csv")[1])
	m.through("importing.md", "llm.csv").expect(0)
	m.save("calls.csv", blocks(m.t, "importing.md", "csv")[2])
	m.through("importing.md", "calls.csv").expect(0, `New units: 2 of "requests", 1250 of "tokens"`)

	log := `{"time":"2026-03-14T10:00:00Z","tenant":"acme","method":"GET","path":"/","status":200,"request_id":"r1","decision_id":""}` + "\n"
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write([]byte(log))
	must(m.t, errors.Join(err, packer.Close()))
	m.save("access.log", log)
	m.save("access.log.gz", packed.String())
	m.through("importing.md", "--access-log").expect(0)
	m.through("gateways.md", "--access-log").expect(0)
	m.s.verify()
	m.s.expectRows(imported, "('requests',127) ('tokens',52750)")
}

func (m *manual) bill() {
	const march = "SELECT toFloat64(sum(amount)) FROM charges WHERE toYYYYMM(period_start) = 202603"
	m.save("march-usage.csv", "time,tenant,units\n2026-03-14T11:00:00Z,acme,50999\n")
	m.shell("quotaledger import march-usage.csv").expect(0)
	m.s.awaitRows(march, "(51)")
	m.through("billing.md", "billing preview").expect(0, "49.00")
	m.through("billing.md", "billing events").expect(0, "period.closed")
	m.shell("quotaledger adjust acme --id try --reason test --amount -1 --at 2026-03-14 --dry-run").expect(0, "Would record", "51.00", "50.00", "closed period")
	m.shell("quotaledger adjust acme --id try --reason test --limit daily --usage -51001 --at 2026-03-14T12:00:00Z").expect(1, "1 more units than were used")
	m.untyped["adjustments.md"] = productCommand.FindAllString(blocks(m.t, "adjustments.md", "sh")[0], -1) // The page's own test types the rest.
	m.through("adjustments.md", "--usage").expect(0, "51.00", "50.50", "closed period")
	m.through("adjustments.md", "--amount").expect(0, "Recorded")
	m.s.awaitRows("SELECT id FROM adjustments ORDER BY id", "('case-77') ('case-78') ('order-812')")
	m.s.awaitRows(march, "(50.5)")

	m.through("billing.md", "--out march.csv").expect(0, "50.50")
	m.through("billing.md", "--format journal").expect(0)
	must(m.t, os.Rename(m.path("march.csv"), m.path("invoiced.csv")))
	m.through("billing.md", "invoiced.csv").expect(0, "No differences")
	m.save("invoices.csv", "Kunde;Netto\nacme;50,50\n")
	m.through("billing.md", "invoices.csv").expect(0, "No differences")
}

func (m *manual) deliver() {
	// Stripe takes nothing as old as March.
	const march = " AND event_id IN (SELECT event_id FROM periods WHERE toYYYYMM(period_start) = 202603)"
	m.s.awaitRows("SELECT DISTINCT state FROM deliveries WHERE sink = 'stripe'"+march, "('dead')")
	m.s.awaitRows("SELECT count() FROM deliveries WHERE sink = 'erp' AND state = 'disabled'", "(1)")
	m.save("meter-events.csv", "identifier,value\nforeign,100\n")
	m.through("billing.md", "meter-events.csv").expect(1, "missing", "dead letter", "foreign")

	m.through("sinks.md", "deliveries").expect(0, "HTTP 410", "stripe")
	m.hookStatus.Store(http.StatusOK)
	m.through("sinks.md", "redeliver").expect(0, "queued: 1")
	m.s.awaitRows("SELECT DISTINCT state FROM deliveries WHERE sink = 'erp'", "('delivered')")
	m.read("EVENT_ID", strings.Trim(m.s.rows("SELECT event_id FROM deliveries WHERE sink = 'erp'")[0], "(')"))
	m.through("sinks.md", "EVENT_ID").expect(0, "queued: 1")
	m.through("sinks.md", "dismiss").expect(0)
	m.s.awaitRows("SELECT DISTINCT state FROM deliveries WHERE sink = 'stripe'"+march, "('dismissed')")
}

func (m *manual) report() {
	var shown, got struct{ Rows []map[string]any }
	must(m.t, json.Unmarshal([]byte(blocks(m.t, "reports.md", "json")[0]), &shown))
	answer := m.through("reports.md", "/v1/usage/history").expect(0, "complete_until").stdout
	if must(m.t, json.Unmarshal([]byte(answer), &got)); len(got.Rows) < len(shown.Rows) || !reflect.DeepEqual(got.Rows[:len(shown.Rows)], shown.Rows) {
		m.t.Errorf("reports.md shows other rows than %s", answer)
	}
	m.through("reports.md", "quotaledger history").expect(0, "52750")

	m.save("project.csv", "time,tenant,app,units\n"+time.Now().UTC().Format(time.RFC3339)+",acme,web,400\n")
	m.shell("quotaledger import project.csv").expect(0)
	m.s.awaitRows("SELECT used FROM statements WHERE limit_name = 'budget'", "(400)")
	m.through("reports.md", "/v1/accounts").expect(0, `"app":"web"`, `"remaining":"600"`)
	m.through("reports.md", "/v1/grants").expect(0, `"grants":[]`)
	m.through("reports.md", "/v1/statements").expect(0, `"overage":"750"`)
	m.through("reports.md", "/v1/periods").expect(0, `"total":"50.50"`, `"kind":"adjustment"`)
	m.through("reports.md", "/v1/preview").expect(0, `"total":"50.50"`, `"closed":true`)
	id := strings.Trim(m.s.rows("SELECT decision_id FROM decisions WHERE tenant = 'acme' AND NOT reserved")[0], "(')")
	m.read("DECISION_ID", id)
	m.through("reports.md", "/v1/decisions").expect(0, `"allowed":true`, "Charged")

	for _, command := range []string{"billing preview acme --at 2026-03-15", "explain " + id, "grants acme"} {
		command = "quotaledger " + command + " --format json"
		if direct, remote := m.shell(command).expect(0), m.shell(command+" --api "+m.s.dev.grpc).expect(0); direct.stdout != remote.stdout {
			m.t.Errorf("%s printed %s, and with --api %s", command, direct.stdout, remote.stdout)
		}
	}
}

func (m *manual) replay() {
	m.through("trials.md", "--since 24h").expect(0, "Replayed 2 calls")
	m.through("trials.md", "--until").expect(0)
	m.through("trials.md", "--synthetic").expect(0, "180600 calls")
}

func (m *manual) release() {
	m.save("policy.yaml", strings.Replace(manualPolicy, "50000/day", "60000/day", 1))
	m.through("releases.md", "policy status").expect(0, "Version 2 is in force at 1 of 1")
	m.through("releases.md", "policy rollback").expect(0, "version 3, with the policy of version 1")

	const propose = "quotaledger policy propose policy.yaml --reason more && quotaledger policy approve policy.proposal"
	m.shell(propose).expect(0)
	m.through("trials.md", "--shadow").expect(0, "version 4 as a shadow")
	m.shell(propose).expect(0)
	m.read("--for 30m", "--for 1s --gate calls=0")
	m.through("trials.md", "--canary").expect(0, "version 5 as a canary")
	m.through("trials.md", "policy trial").expect(0, "was promoted")
}

func (m *manual) operate() {
	m.s.awaitStatus()
	m.through("operating.md", "status").expect(0, "proven")
	m.through("operating.md", "streams --open").expect(0, "dev")
	m.through("operating.md", "verify").expect(0, "differences 0")

	lost := m.s.startEnforcer("lost")
	m.s.awaitRows("SELECT count() FROM streams WHERE enforcer = 'lost'", "(1)")
	stream := strings.Trim(m.s.rows("SELECT stream FROM streams WHERE enforcer = 'lost'")[0], "(')")
	lost.Kill()
	m.read("3k7qv2m4xw6zt5ab", stream)
	m.through("operating.md", "abandon").expect(0, "Abandoned stream "+stream)

	m.read("clickhouse://USER:PASSWORD@HOST:9000/quotaledger_new", "'"+storetest.ClickHouse(m.t).URL+"'")
	m.through("operating.md", "rebuild").expect(0, "100%")
}

func (m *manual) keepTenants() {
	// The page's date must lie ahead.
	ahead := time.Now().AddDate(1, 0, 0).Format("2006-01") + "-01"
	m.read("2027-03-01", ahead)
	m.through("tenants.md", "tenant show").expect(0, "suspended", "free", "Europe/Paris")
	m.through("tenants.md", "tenant list").expect(0, "acme,pro,suspended")
	// TestDiscountsWorkAsWritten types these two, with a policy that allows a discount.
	m.take("tenants.md", "--discount 10%")
	m.take("tenants.md", "--discount 0%")
	m.save("customers.csv", strings.ReplaceAll(blocks(m.t, "tenants.md", "csv")[0], "2027-03-01", ahead))
	m.through("tenants.md", "--dry-run").expect(0, "Would write 2 records")
	m.through("tenants.md", "tenant load").expect(0, "Wrote 2 records")
	m.through("tenants.md", "/v1/tenants").expect(0, `"plan":"pro"`)
}

// query leaves the queries of sql.md and audit.md to package billing, which checks the results under them.
func (m *manual) query() {
	m.through("sql.md", "FROM decisions").expect(0, "acme")
	m.save("query.sql", blocks(m.t, "tenants.md", "sql")[0])
	m.through("sql.md", "query.sql").expect(0, "acme,pro")
	m.save("query.sql", blocks(m.t, "regions.md", "sql")[0])
	m.shell("quotaledger sql --format csv - < query.sql").expect(0, "lender")
}
