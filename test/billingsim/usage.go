package billingsim

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/billingsim/model"
)

// enforcer allows every call that has a plan and a price, and charges it under the history that it has heard of.
type enforcer struct {
	follower
	*stream
	// tallies holds the last charge of each running tally, by that charge's text without its numbers.
	tallies map[string]*ledgerv1.Charge
}

func (w *world) newEnforcer() *enforcer {
	e := &enforcer{follower: newFollower(), stream: w.newStream(), tallies: map[string]*ledgerv1.Charge{}}
	w.catchUp(&e.follower)
	return e
}

// follow has an enforcer or a biller hear of all releases and records.
func (w *world) follow() {
	w.catchUp(&pick(w, w.enforcers...).follower)
	if p := pick(w, w.billers[:]...); p != nil {
		w.catchUp(&p.follower)
	}
}

// call is one that was allowed.
type call struct {
	tenant *tenant
	model.Usage
	key   string
	entry *ledgerv1.Entry
	// applied has the limit of each of the entry's charges.
	applied []policy.Applied
}

// row is an imported one.
type row struct {
	tenant *tenant
	// place is its place in the tenant's usage.
	place int
	entry *ledgerv1.Entry
}

func (r *row) usage() *model.Usage { return &r.tenant.Usage[r.place] }

func (w *world) newUsage(at policy.Instant) model.Usage {
	u := model.Usage{
		At: model.Time(at), Reported: model.Time(at), App: pick(w, "", "web", "web", "ios"), Model: pick(w, "", "small", "large", "large"),
		Units: map[string]int64{policy.Requests: w.upTo(25), "tokens": w.upTo(25)},
	}
	if w.worth > 0 && w.chance(0.5) {
		u.Units["cached"] = w.upTo(12)
	}
	return u
}

// match returns a decision with the product's charges, which have no tallies yet, and their limits. It is nil if the tenant may not call.
func (w *world) match(h *policy.History, t *tenant, u model.Usage) (*ledgerv1.Entry, []policy.Applied) {
	var m policy.Match
	w.must(h.Match(&policy.Request{Tenant: t.name, App: u.App, Attributes: map[string]string{"model": u.Model}, Usage: u.Units}, policy.Instant(u.At), &m))
	if m.Outcome != policy.OK {
		return nil, nil
	}
	d := &ledgerv1.Decision{Allowed: true, Reason: "ok", Calls: 1, App: u.App, Plan: m.Plan, PolicyVersion: m.Version}
	for _, a := range m.Usage {
		d.Usage = append(d.Usage, &ledgerv1.Amount{Meter: a.Meter, Units: a.Units})
	}
	for _, a := range m.Attributes {
		d.Attributes = append(d.Attributes, &ledgerv1.Attribute{Key: a.Key, Value: a.Value})
	}
	e := &ledgerv1.Entry{TimeUs: int64(u.At), Tenant: t.name, Basis: m.Basis, Body: &ledgerv1.Entry_Decision{Decision: d}}
	for _, a := range m.Limits {
		account := ledger.Account{Tenant: a.Tenant, Limit: a.Limit.Name, Subject: a.Subject}
		c := ledger.NewCharge(ledger.AccountWindow{Account: account, Window: a.Window}, a.Day, a.Limit.Meter, a.Terms)
		c.Units, c.Priced, e.Charges = a.Units, ledger.PricedOf(a.Priced), append(e.Charges, c)
	}
	return e, m.Limits
}

// name gives an entry and its tallies a name.
func name(e *ledgerv1.Entry, kind ledger.TallyKind, name string) {
	e.Name = ledger.NamedTally(kind, name, 0).GetName()
	for _, c := range e.GetCharges() {
		c.Tally = ledger.NamedTally(kind, name, c.GetUnits())
	}
}

func (w *world) call() {
	c := call{tenant: pick(w, w.tenants...), Usage: w.newUsage(w.now)}
	if w.chance(0.3) {
		c.key = fmt.Sprint("key-", len(w.calls))
	}
	w.decide(c, "call")
	if w.worth == hugeWorth && w.chance(0.02) {
		// So many dear calls may take one window past 2^53.
		c.key, c.App, c.Model, c.Units = "", "web", "large", map[string]int64{policy.Requests: 1, "tokens": 49}
		for range 20 {
			w.decide(c, "call")
		}
	}
}

// retry repeats a recent call that has an idempotency key.
func (w *world) retry() {
	if c := w.recentCall(); c != nil && c.key != "" {
		again := *c
		again.At, again.Reported = model.Time(w.now), model.Time(w.now)
		w.decide(again, "retry")
	}
}

func (w *world) recentCall() *call {
	if len(w.calls) == 0 {
		return nil
	}
	return pick(w, w.calls[max(0, len(w.calls)-3):]...)
}

func (w *world) decide(c call, kind string) {
	e := pick(w, w.enforcers...)
	if w.chance(0.6) {
		w.catchUp(&e.follower)
	}
	if c.entry, c.applied = w.match(e.History, c.tenant, c.Usage); c.entry == nil {
		return
	}
	refused := slices.ContainsFunc(c.applied, isUnpriced)
	if w.worth > 0 && e.read == len(w.written) && refused != w.books(c.tenant).LacksPrice(c.Usage) {
		w.fail("Usage is never silently free", "%s, %+v: the product says that it lacks a price: %t", c.tenant.name, c.Usage, refused)
	}
	if refused {
		w.happened("call refused for want of a price")
		return
	}
	for _, charge := range c.entry.GetCharges() {
		if c.key == "" {
			e.addToTally(charge)
		}
	}
	if c.Name = c.key; c.key != "" {
		name(c.entry, ledger.ByKey, c.key)
	}
	c.tenant.Usage, w.calls = append(c.tenant.Usage, c.Usage), append(w.calls, &c)
	w.happened(kind)
	w.send(e, c.entry)
}

func isUnpriced(a policy.Applied) bool { return a.Unpriced != "" }

// addToTally makes a charge the latest of its running tally.
func (e *enforcer) addToTally(c *ledgerv1.Charge) {
	of := fmt.Sprint(ledger.AccountWindowOf(c), c.GetDay(), ledger.TermsOf(c))
	for _, p := range c.GetPriced() {
		of += fmt.Sprint(p.GetTerm(), p.GetUnitPrice())
	}
	before := e.tallies[of]
	c.Tally = &ledgerv1.Tally{FirstSeq: cmp.Or(before.GetTally().GetFirstSeq(), e.seq+1), Spent: before.GetTally().GetSpent() + c.GetUnits()}
	for i, p := range before.GetPriced() {
		c.Priced[i].TallyQuantity += p.GetTallyQuantity()
	}
	e.tallies[of] = c
}

func (w *world) send(e *enforcer, entry *ledgerv1.Entry) {
	w.append(e.stream, entry)
	w.trace("an enforcer writes %s", shown{entry})
	if len(e.pending) == 1 && w.chance(0.6) {
		w.store(e.stream, 1)
	}
}

// settle reports the real usage of a recent call, at any enforcer. It may have been settled before.
func (w *world) settle() {
	c := w.recentCall()
	if c == nil {
		return
	}
	id := ledger.EntryID{Stream: c.entry.GetStream(), Seq: c.entry.GetSeq()}.String()
	settlement, more := &ledgerv1.Settlement{DecisionId: id}, c.Usage
	more.Reported, more.Name, more.Units, more.Estimate = model.Time(w.now), "settles "+cmp.Or(c.key, id), map[string]int64{}, map[string]int64{}
	var actual []policy.Amount
	for _, estimate := range c.entry.GetDecision().GetUsage() {
		meter, units := estimate.GetMeter(), w.upTo(40)
		if meter == "cached" {
			units = w.upTo(10)
		}
		settlement.Usage, actual = append(settlement.Usage, &ledgerv1.Amount{Meter: meter, Units: units}), append(actual, policy.Amount{Meter: meter, Units: units})
		more.Units[meter], more.Estimate[meter] = units, estimate.GetUnits()
	}
	entry := &ledgerv1.Entry{TimeUs: int64(w.now), Tenant: c.tenant.name, Basis: c.entry.GetBasis(), Body: &ledgerv1.Entry_Settlement{Settlement: settlement}}
	for i, charge := range c.entry.GetCharges() {
		charge = proto.CloneOf(charge)
		rated := policy.Rating{Units: more.Units[charge.GetMeter()]}
		if formula := c.applied[i].Formula; formula != nil {
			var err error
			rated, err = formula.Rate(actual, nil)
			w.must(err)
		}
		charge.Units, charge.Priced = rated.Units-charge.GetUnits(), ledger.PricedOf(lessEstimate(rated.Priced, c.applied[i].Priced))
		entry.Charges = append(entry.Charges, charge)
	}
	name(entry, ledger.ByTicket, cmp.Or(c.key, id))
	c.tenant.Usage = append(c.tenant.Usage, more)
	w.happened("settlement")
	w.send(pick(w, w.enforcers...), entry)
}

// lessEstimate returns the difference for each term that has one.
func lessEstimate(actual, estimate []policy.Priced) []policy.Priced {
	for _, was := range estimate {
		i := slices.IndexFunc(actual, func(p policy.Priced) bool { return p.Term == was.Term })
		if i < 0 {
			i, actual = len(actual), append(actual, policy.Priced{Term: was.Term, Price: was.Price})
		}
		actual[i].Quantity -= was.Quantity
	}
	return slices.DeleteFunc(actual, func(p policy.Priced) bool { return p.Quantity == 0 })
}

// importFile logs an import. It runs until a recorder has stored its last entry.
func (w *world) importFile() {
	var entries []*ledgerv1.Entry
	span := policy.Window{Start: policy.Forever}
	for range w.upTo(5) {
		t := pick(w, w.tenants...)
		u := w.newUsage(w.past(t))
		delete(u.Units, pick(w, "tokens", "tokens", ""))
		e, applied := w.match(w.latest.History, t, u)
		if e == nil {
			continue
		}
		if slices.ContainsFunc(applied, isUnpriced) {
			w.happened("row without a price")
		}
		d, id := e.GetDecision(), fmt.Sprint("row-", len(w.rows))
		e.Body = &ledgerv1.Entry_Imported{Imported: &ledgerv1.ImportedUsage{
			Id: id, App: u.App, Usage: d.GetUsage(), Attributes: d.GetAttributes(), Plan: d.GetPlan(), PolicyVersion: d.GetPolicyVersion(),
		}}
		name(e, ledger.ByRow, id)
		w.rows, t.Usage, t.inUse = append(w.rows, &row{t, len(t.Usage), e}), append(t.Usage, u), true
		entries, span = append(entries, e), policy.Window{Start: min(span.Start, policy.Instant(u.At)), End: max(span.End, policy.Instant(u.At))}
	}
	if len(entries) == 0 {
		return
	}
	s := w.openStream(&ledgerv1.Marker{StreamKind: ledgerv1.StreamKind_STREAM_KIND_IMPORT, SpanStartUs: int64(span.Start), SpanEndUs: int64(span.End)})
	for _, e := range entries {
		w.append(s, e)
		w.trace("an import writes %s", shown{e})
	}
	w.mark(s, ledgerv1.MarkerKind_MARKER_KIND_CLOSE)
	w.happened("import")
	w.store(s, pick(w, 1, len(s.pending), len(s.pending)))
}

// shown writes an entry for a trace.
type shown struct{ *ledgerv1.Entry }

func (e shown) String() string {
	text := fmt.Sprintf("%s-%d: %s at %s %s", e.GetStream(), e.GetSeq(), e.GetTenant(), policy.Instant(e.GetTimeUs()), e.GetName())
	for _, c := range e.GetCharges() {
		window, terms := ledger.AccountWindowOf(c).Window, ledger.TermsOf(c)
		text += fmt.Sprintf("\n\t%+d (%+d granted) to %s %s, %s to %s, day %s, under %s of release %d since %s, quota %d, tally %q", c.GetUnits(), c.GetGranted(), c.GetLimit(), c.GetSubject(),
			window.Start, window.End, policy.Day(c.GetDay()), terms.Plan, terms.PolicyVersion, terms.Since, terms.Quota, c.GetTally().GetName())
		for _, p := range c.GetPriced() {
			text += fmt.Sprintf("; %+d of %s at %d", p.GetQuantity(), p.GetTerm(), p.GetUnitPrice())
		}
	}
	return text
}
