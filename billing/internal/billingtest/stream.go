package billingtest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	"google.golang.org/protobuf/proto"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Stream writes allowed decisions with running tallies, as an enforcer does, or an import's rows.
type Stream struct {
	ledger  *Ledger
	name    string
	seq     uint64
	marker  *ledgerv1.Marker
	tallies map[tally]*ledgerv1.Charge
	pending []clickhouse.Delivery
	// last is the latest decision.
	last *ledgerv1.Entry
	// FirstRelease leaves out of each call what the first release did not write.
	FirstRelease bool
}

type tally struct {
	ledger.AccountWindow
	day         policy.Day
	terms       policy.Terms
	approximate bool
	// priced spells the terms and prices of a charge to a money meter.
	priced string
}

// Enforcer returns an enforcer's stream. It has no markers, and so holds nothing up.
func (l *Ledger) Enforcer() *Stream {
	return &Stream{ledger: l, name: ledger.NewStreamName(), tallies: map[tally]*ledgerv1.Charge{}}
}

// Import records the opening marker of an import.
func (l *Ledger) Import(from, to string) *Stream {
	digest := sha256.Sum256([]byte(from + to))
	return l.Enforcer().Open(&ledgerv1.Marker{
		StreamKind: ledgerv1.StreamKind_STREAM_KIND_IMPORT, Source: "usage.csv", SpanStartUs: int64(At(from)), SpanEndUs: int64(At(to)),
		SourceSha256: digest[:], Actor: "ada", Reason: "batch jobs",
	})
}

// Open records an opening marker.
func (s *Stream) Open(marker *ledgerv1.Marker) *Stream {
	s.marker = marker
	s.mark(ledgerv1.MarkerKind_MARKER_KIND_OPEN)
	return s
}

// Close records what is pending, and the closing marker.
func (s *Stream) Close() { s.mark(ledgerv1.MarkerKind_MARKER_KIND_CLOSE) }

func (s *Stream) mark(kind ledgerv1.MarkerKind) {
	s.marker.Kind = kind
	s.Add(&ledgerv1.Entry{TimeUs: s.ledger.now.Load(), Body: &ledgerv1.Entry_Marker{Marker: s.marker}}).Record()
}

// Add numbers an entry and keeps it for Record.
func (s *Stream) Add(entry *ledgerv1.Entry) *Stream {
	s.seq++
	entry.Format, entry.Stream, entry.Seq, entry.Region, entry.Enforcer = ledger.Format, s.name, s.seq, "default", "edge-1"
	Must(s.ledger.t, ledger.CheckEntry(entry))
	if entry.GetDecision() != nil {
		s.last = entry
	}
	s.pending = append(s.pending, clickhouse.Delivery{Entry: entry, SentAt: max(policy.Instant(entry.GetTimeUs()), policy.InstantOf(s.ledger.Now())).Time()})
	return s
}

// Record stores what is pending.
func (s *Stream) Record() {
	s.ledger.t.Helper()
	s.ledger.Record(s)
}

// Record stores what the streams have pending, in one batch.
func (l *Ledger) Record(streams ...*Stream) {
	l.t.Helper()
	var pending []clickhouse.Delivery
	for _, s := range streams {
		pending, s.pending = append(pending, s.pending...), nil
	}
	l.store(pending)
}

// Call is one call that used some units of the requests meter.
type Call struct {
	Tenant, App string
	At          policy.Instant
	Units       int64
	// Row makes it an imported row with that id.
	Row string
	// Key is its idempotency key.
	Key        string
	Path       string
	Attributes map[string]string
	// Tokens is its usage of a second meter.
	Tokens   int64
	Degraded bool
	Reserved bool
	// Usage is that of any other meters.
	Usage map[string]int64
}

// Use adds a plain call.
func (s *Stream) Use(tenant, at string, units int64) *Stream {
	return s.Call(Call{Tenant: tenant, At: At(at), Units: units})
}

// Call adds a call, charged to every quota that the policy applies to it.
func (s *Stream) Call(c Call) *Stream {
	s.ledger.t.Helper()
	var m policy.Match
	request := &policy.Request{Tenant: c.Tenant, App: c.App, Path: c.Path, Attributes: c.Attributes, Usage: map[string]int64{policy.Requests: c.Units}}
	maps.Copy(request.Usage, c.Usage)
	if c.Tokens > 0 {
		request.Usage["tokens"] = c.Tokens
	}
	Must(s.ledger.t, s.ledger.History.Match(request, c.At, &m))
	if m.Outcome != policy.OK {
		Must(s.ledger.t, fmt.Errorf("%+v: %s", c, m.Outcome))
	}
	entry := &ledgerv1.Entry{TimeUs: int64(c.At), Tenant: c.Tenant, Basis: m.Basis, Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{
		Allowed: true, Reason: "ok", Calls: 1, App: c.App, Plan: m.Plan, PolicyVersion: m.Version, Degraded: c.Degraded, Reserved: c.Reserved,
	}}}
	for _, a := range m.Usage {
		entry.GetDecision().Usage = append(entry.GetDecision().Usage, &ledgerv1.Amount{Meter: a.Meter, Units: a.Units})
	}
	for _, a := range m.Attributes {
		entry.GetDecision().Attributes = append(entry.GetDecision().Attributes, &ledgerv1.Attribute{Key: a.Key, Value: a.Value})
	}
	d := entry.GetDecision()
	if c.Key != "" {
		entry.Name = ledger.NamedTally(ledger.ByKey, c.Key, 0).GetName()
	}
	if c.Row != "" {
		entry.Name = ledger.NamedTally(ledger.ByRow, c.Row, 0).GetName()
		entry.Body = &ledgerv1.Entry_Imported{Imported: &ledgerv1.ImportedUsage{
			Id: c.Row, Line: s.seq + 1, App: c.App, Usage: d.GetUsage(), Attributes: d.GetAttributes(), Plan: m.Plan, PolicyVersion: m.Version,
		}}
	}
	for _, a := range m.Limits {
		if a.Limit.Kind != policy.Quota {
			continue
		}
		account := ledger.Account{Tenant: a.Tenant, Limit: a.Limit.Name, Subject: a.Subject, Shadow: a.Limit.Mode == policy.Shadow}
		key := tally{ledger.AccountWindow{Account: account, Window: a.Window}, a.Day, a.Terms, c.Degraded, ""}
		for _, p := range a.Priced {
			key.priced += fmt.Sprintln(p.Term, p.Price)
		}
		charge := ledger.NewCharge(key.AccountWindow, a.Day, a.Limit.Meter, a.Terms)
		charge.Units, charge.Approximate, charge.Tally = a.Units, c.Degraded, &ledgerv1.Tally{Name: entry.GetName(), Spent: a.Units}
		if charge.Priced = ledger.PricedOf(a.Priced); entry.GetName() == "" {
			charge.Tally = &ledgerv1.Tally{FirstSeq: s.seq + 1, Spent: a.Units}
			if before := s.tallies[key]; before != nil {
				charge.Tally = &ledgerv1.Tally{FirstSeq: before.GetTally().GetFirstSeq(), Spent: before.GetTally().GetSpent() + a.Units}
				for i, p := range before.GetPriced() {
					charge.Priced[i].TallyQuantity += p.GetTallyQuantity()
				}
			}
			s.tallies[key] = charge
		}
		entry.Charges = append(entry.Charges, charge)
	}
	if s.FirstRelease {
		entry.Name, entry.Basis = "", 0
		if u := entry.GetImported(); u != nil {
			u.Attributes, u.Plan, u.PolicyVersion = nil, "", 0
		}
	}
	return s.Add(entry)
}

// Settle adds the settlement of the stream's latest call, with the real number of its requests.
func (s *Stream) Settle(at string, units int64) *Stream {
	id := ledger.EntryID{Stream: s.name, Seq: s.last.GetSeq()}.String()
	key, _ := strings.CutPrefix(s.last.GetName(), string(ledger.ByKey)+":")
	settlement := &ledgerv1.Settlement{DecisionId: id, Usage: []*ledgerv1.Amount{{Meter: policy.Requests, Units: units}}}
	entry := &ledgerv1.Entry{
		TimeUs: int64(At(at)), Tenant: s.last.GetTenant(), Basis: s.last.GetBasis(), Name: ledger.NamedTally(ledger.ByTicket, cmp.Or(key, id), 0).GetName(),
		Body: &ledgerv1.Entry_Settlement{Settlement: settlement},
	}
	for _, c := range s.last.GetCharges() {
		c = proto.CloneOf(c)
		c.Units = units - c.GetUnits()
		c.Tally = ledger.NamedTally(ledger.ByTicket, cmp.Or(key, id), c.GetUnits())
		entry.Charges = append(entry.Charges, c)
	}
	return s.Add(entry)
}

// SettleTokens is Settle for a guess of the latest call's tokens, in which every quota that it charged must be linear.
func (s *Stream) SettleTokens(at string, tokens int64) *Stream {
	s.Settle(at, 1)
	entry, reserved := s.pending[len(s.pending)-1].Entry, s.last.GetDecision().GetUsage()[1].GetUnits()
	body := entry.GetSettlement()
	body.Usage, body.Estimated = append(body.Usage, &ledgerv1.Amount{Meter: "tokens", Units: tokens}), true
	for i, c := range entry.GetCharges() {
		if c.GetMeter() == policy.Requests {
			continue
		}
		c.Units = s.last.GetCharges()[i].GetUnits() / reserved * (tokens - reserved)
		c.Tally.Spent, c.Tally.Refunded = max(0, c.GetUnits()), max(0, -c.GetUnits())
		for _, p := range c.GetPriced() {
			p.Quantity, p.TallyQuantity = tokens-reserved, tokens-reserved
		}
	}
	return s
}

// Name returns the stream's name.
func (s *Stream) Name() string { return s.name }

// Pending returns the entries that Record has yet to store.
func (s *Stream) Pending() (entries []*ledgerv1.Entry) {
	for _, d := range s.pending {
		entries = append(entries, d.Entry)
	}
	return entries
}
