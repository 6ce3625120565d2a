package reports_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/reports"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
	"quotaledger/test/ledgertest"
)

// testPolicy takes the price of a large model's token. The tenant's days start at 18:30 UTC.
const testPolicy = `
meters:
  cost:
    currency: USD
    sum:
      - {meter: tokens, match: {model: large}, price: %s}
      - {meter: tokens, match: {model: small}, when: {tokens: {up_to: 100}}, price: 0.001}
      - {meter: tokens, match: {model: small}, when: {tokens: {above: 100}}, price: 0.002}
plans:
  team:
    currency: USD
    limits:
      spend: {quota: 5.00/month, meter: cost, overage: {}}
      volume: {quota: 100000/month, meter: tokens}
      budget: {quota: 100.00/month, meter: cost, per: [app], adjustable: {max: 1000.00}}
shared:
  everyone: {quota: 1000000/month}
tenants:
  acme: {plan: team, timezone: Asia/Kolkata, billing_day: 15}
  globex: {plan: team}
`

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// at reads a time of 2026 in India, such as "03-14 23:59".
func at(text string) policy.Instant {
	t, err := time.Parse("2006-01-02 15:04 -0700", "2026-"+text+" +0530")
	if err != nil {
		panic(err)
	}
	return policy.InstantOf(t)
}

var india = time.FixedZone("IST", 19800)

// testLedger writes entries as enforcers and the importer do, in one stream.
type testLedger struct {
	*reports.Service
	t       testing.TB
	seq     uint64
	pending []clickhouse.Delivery
}

func newHistory(t testing.TB) *policy.History {
	h := policy.NewHistory(policy.PrivateKey{})
	addRelease(t, h, 1, "01-01 00:00", "0.01")
	return h
}

func addRelease(t testing.TB, h *policy.History, version uint32, effective, price string) policy.Release {
	parsed, err := policy.Parse("policy.yaml", fmt.Appendf(nil, testPolicy, price))
	must(t, err)
	r := policy.Release{Version: version, Effective: at(effective), Policy: parsed}
	must(t, h.AddRelease(r))
	return r
}

func newLedger(t testing.TB) *testLedger {
	l := &testLedger{t: t, Service: &reports.Service{
		Store: ledgertest.Store(t), History: newHistory(t), Bounds: reports.DefaultBounds(), Now: func() policy.Instant { return at("03-20 12:00") },
	}}
	l.Bounds.Time = 10 * time.Minute
	must(t, tables.Of(l.Store).InsertMoneyMeters(t.Context(), *l.History.Latest()))
	return l
}

func (l *testLedger) add(e *ledgerv1.Entry) *ledgerv1.Entry {
	l.seq++
	e.Format, e.Stream, e.Seq, e.Region, e.Enforcer = ledger.Format, "3k7qv2m4xw6zt5ab", l.seq, "default", "edge-1"
	for _, c := range e.GetCharges() {
		if c.Tally == nil {
			c.Tally = &ledgerv1.Tally{Name: e.GetName(), Spent: max(0, c.GetUnits()), Refunded: max(0, -c.GetUnits())}
		}
		if c.Tally.GetName() == "" {
			c.Tally.FirstSeq = l.seq
		}
	}
	must(l.t, ledger.CheckEntry(e))
	l.deliver(e)
	return e
}

func (l *testLedger) deliver(e *ledgerv1.Entry) {
	l.pending = append(l.pending, clickhouse.Delivery{Entry: e, SentAt: policy.Instant(e.GetTimeUs()).Time()})
}

func (l *testLedger) record() {
	l.t.Helper()
	must(l.t, l.Store.Record(l.t.Context(), l.pending))
	l.pending = nil
}

func (l *testLedger) exec(statement string) {
	l.t.Helper()
	must(l.t, l.Store.Conn().Exec(l.t.Context(), statement))
}

// call is one of acme's, unless it names a tenant. With a row it is imported.
type call struct {
	tenant, when, app, model string
	tokens                   int64
	key, row                 string
	reserves                 bool
}

func (l *testLedger) entryOf(c call) *ledgerv1.Entry {
	var m policy.Match
	request := policy.Request{Tenant: cmp.Or(c.tenant, "acme"), App: c.app, Attributes: map[string]string{"model": c.model}, Usage: map[string]int64{"tokens": c.tokens}}
	must(l.t, l.History.Match(&request, at(c.when), &m))
	d := &ledgerv1.Decision{Allowed: true, Reserved: c.reserves, Reason: "ok", App: c.app, Plan: m.Plan, PolicyVersion: m.Version}
	for _, a := range m.Usage {
		d.Usage = append(d.Usage, &ledgerv1.Amount{Meter: a.Meter, Units: a.Units})
	}
	for _, a := range m.Attributes {
		d.Attributes = append(d.Attributes, &ledgerv1.Attribute{Key: a.Key, Value: a.Value})
	}
	e := &ledgerv1.Entry{TimeUs: int64(at(c.when)), Tenant: m.Tenant, Basis: m.Basis, Body: &ledgerv1.Entry_Decision{Decision: d}}
	if c.key != "" {
		e.Name = "key:" + c.key
	}
	if c.row != "" {
		e.Name, e.Body = "row:"+c.row, &ledgerv1.Entry_Imported{Imported: &ledgerv1.ImportedUsage{
			Id: c.row, Content: uint64(e.GetTimeUs()), App: c.app, Usage: d.GetUsage(), Attributes: d.GetAttributes(), Plan: m.Plan, PolicyVersion: m.Version,
		}}
	}
	for _, a := range m.Limits {
		account := ledger.Account{Tenant: a.Tenant, Limit: a.Limit.Name, Subject: a.Subject}
		charge := ledger.NewCharge(ledger.AccountWindow{Account: account, Window: a.Window}, a.Day, a.Limit.Meter, a.Terms)
		charge.Units, charge.Priced = a.Units, ledger.PricedOf(a.Priced)
		e.Charges = append(e.Charges, charge)
	}
	return e
}

func (l *testLedger) call(c call) *ledgerv1.Entry { return l.add(l.entryOf(c)) }

// correct corrects what one of acme's money quotas used. The app is for a quota that counts per app.
func (l *testLedger) correct(id, when, limit, app string, cents int64) *ledgerv1.Entry {
	e, units := l.entryOf(call{when: when, app: app, model: "large"}), cents*policy.Billionths/100
	e.Name, e.Charges = "adjustment:"+id, slices.DeleteFunc(e.GetCharges(), func(c *ledgerv1.Charge) bool { return c.GetLimit() != limit })
	e.Charges[0].Units = units
	e.Body = &ledgerv1.Entry_Adjustment{Adjustment: &ledgerv1.Adjustment{Id: id, Limit: limit, Usage: units}}
	return l.add(e)
}

func idOf(e *ledgerv1.Entry) string {
	return ledger.EntryID{Stream: e.GetStream(), Seq: e.GetSeq()}.String()
}

// settle settles a decision with another number of tokens. An expired settlement must be above the estimate.
func (l *testLedger) settle(decision *ledgerv1.Entry, c call, when string, tokens int64, expired bool) {
	c.tokens = tokens
	e := l.entryOf(c)
	e.Body = &ledgerv1.Entry_Settlement{Settlement: &ledgerv1.Settlement{DecisionId: idOf(decision), Usage: e.GetDecision().GetUsage(), Expired: expired}}
	e.TimeUs, e.Name = int64(at(when)), "ticket:"+cmp.Or(c.key, idOf(decision))
	for i, charge := range e.GetCharges() {
		reserved := decision.GetCharges()[i]
		charge.Units -= reserved.GetUnits()
		for _, p := range reserved.GetPriced() {
			p = proto.CloneOf(p)
			p.Quantity, p.TallyQuantity = -p.GetQuantity(), -p.GetQuantity()
			if same := charge.GetPriced()[0]; same.GetTerm() == p.GetTerm() {
				same.Quantity, same.TallyQuantity = same.GetQuantity()+p.GetQuantity(), same.GetQuantity()+p.GetQuantity()
			} else {
				charge.Priced = append(charge.Priced, p)
			}
		}
	}
	l.add(e)
}

// history follows every page of acme's history, and gives a line for each step and group.
func (l *testLedger) history(ctx context.Context, from, to, step string, groupBy ...string) string {
	l.t.Helper()
	return l.historyOf(ctx, &quotaledgerv1.UsageHistoryRequest{From: from, To: to, Step: step, GroupBy: groupBy})
}

func (l *testLedger) historyOf(ctx context.Context, request *quotaledgerv1.UsageHistoryRequest) string {
	l.t.Helper()
	rows, err := convert.All(func(after string) ([]*quotaledgerv1.UsageRow, string, error) {
		request.Tenant, request.After = "acme", after
		page, err := l.UsageHistory(ctx, request)
		return page.GetRows(), page.GetNext(), err
	})
	must(l.t, err)
	var text strings.Builder
	var last string
	for _, r := range rows {
		cell := r.GetStart().AsTime().In(india).Format("01-02 15:04")
		for _, key := range slices.Sorted(maps.Keys(r.GetGroup())) {
			cell += " " + cmp.Or(r.GetGroup()[key], "-")
		}
		if cell != last {
			text.WriteString("\n" + cell + ":")
		}
		last = cell
		fmt.Fprintf(&text, " %s=%s%s", r.GetMeter(), r.GetUnits(), r.GetCurrency())
	}
	return text.String()
}

func want(t testing.TB, what, got, wanted string) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s\n got: %s\nwant: %s", what, got, wanted)
	}
}
