package sim

import (
	"slices"
	"strconv"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// model is the naive account of a run: a list of what callers were allowed. It knows nothing of
// tallies, epochs or leases. From an entry it reads the verdict and the time, and never the charges.
type model struct {
	requests []*request
	accounts map[ledger.AccountWindow]*account
	order    []*account
	// decided is the uses of each allowed decision, by its id.
	decided map[ledger.EntryID][]*use
	// totalsRead is when each reconciler last read totals.
	totalsRead map[*process]policy.Instant
}

// account is everything that happened to one account window.
type account struct {
	ledger.AccountWindow
	uses []*use
	// firsts holds, by name, the use that counts toward admitted or withoutRedis.
	firsts map[string]*use
	// admitted is the units that checks were allowed by Redis, less every refund and what
	// exemptIfPassed took out. It must never exceed the cap.
	admitted int64
	// withoutRedis is what each folder's enforcer admitted while degraded. It must stay within its allowance.
	withoutRedis map[*folder]int64
	// highest is the terms with the highest cap that the account has had.
	highest policy.Terms
	granted int64
	// writes are those that returned with no warning.
	writes []*write
	// credit is the sum of the tenant's lasting grants so far, and the most that can roll over.
	credit int64
	// repairedFrom is when the totals of the counter's latest repair were read, and repairedTo what they were.
	repairedFrom              policy.Instant
	repairedTo, repairedGrant int64
	// grantedTo is when Redis last granted units to each stream.
	grantedTo     map[*stream]policy.Instant
	leaseEnds     []leaseEnd
	deniedToOlder policy.Instant
}

// use is units that an entry added to an account.
type use struct {
	account *account
	entry   *ledgerv1.Entry
	// stream is nil for an import.
	stream *stream
	// Uses with the same name are one, unless it is empty.
	name     string
	units    int64
	version  uint32
	degraded bool
	// admitted says that it is part of the account's admitted.
	admitted bool
	// refund is what the first settlement gave back of it, as a negative number.
	refund int64
	// since is when the terms that it was charged under began.
	since policy.Instant
	// take is the latest that was sent for a report.
	take *sentTake
}

func (m *model) account(a ledger.AccountWindow) *account {
	found := m.accounts[a]
	if found == nil {
		if m.accounts == nil {
			m.accounts, m.decided = map[ledger.AccountWindow]*account{}, map[ledger.EntryID][]*use{}
		}
		found = &account{AccountWindow: a, firsts: map[string]*use{}, withoutRedis: map[*folder]int64{}, grantedTo: map[*stream]policy.Instant{}}
		m.accounts[a], m.order = found, append(m.order, found)
	}
	return found
}

func (a *account) allow(terms policy.Terms) {
	if terms.Cap(0, 0) > a.highest.Cap(0, 0) {
		a.highest = terms
	}
}

// cap is the most that the account's cap can have been.
func (a *account) cap() int64 { return a.highest.Cap(a.granted+a.credit, 0) }

// first reports whether a use is the first of its name to be counted for a purpose.
func (a *account) first(purpose string, u *use) bool {
	if u.name == "" {
		return true
	}
	if a.firsts[purpose+u.name] != nil {
		return false
	}
	a.firsts[purpose+u.name] = u
	return true
}

// observe takes in an entry as it is journalled, and checks the promises that hold at every instant.
func (w *world) observe(s *stream, entry *ledgerv1.Entry) {
	w.report.Digest = w.report.Digest*1099511628211 + uint64(entry.GetTimeUs()) + uint64(entry.SizeVT())
	if settlement := entry.GetSettlement(); settlement != nil {
		w.observeSettlement(s, entry, settlement)
		return
	}
	d, at := entry.GetDecision(), policy.Instant(entry.GetTimeUs())
	w.reached("decisions: " + d.GetReason() + " from " + d.GetCounterSource().String())
	index, _ := strconv.Atoi(d.GetTraceId())
	r := w.model.requests[index]
	if w.trace != nil {
		w.log("%s-%d at %s: %s for %+v from %s, repeat %t", s.name, entry.GetSeq(), at.Sub(w.start), d.GetReason(), *r, d.GetCounterSource(), d.GetRepeat())
	}
	if !d.GetAllowed() {
		return
	}
	id := ledger.EntryID{Stream: s.name, Seq: entry.GetSeq()}
	for _, quota := range w.quotas(r.tenant, at) {
		a := w.model.account(accountOf(quota))
		u := &use{account: a, entry: entry, stream: s, name: r.key, units: 1, version: d.GetPolicyVersion(), degraded: d.GetDegraded(), take: r.take}
		if a.Limit == "tokens" {
			u.units, u.since, a.credit = r.tokens, sinceOf(entry), w.mostCredit(r.tenant)
		}
		a.allow(quota.Terms)
		a.allow(w.termsOf(a, u.version))
		a.uses, w.model.decided[id] = append(a.uses, u), append(w.model.decided[id], u)
		switch {
		case d.GetRepeat(), r.happened: // Neither is admitted against a cap.
		case u.degraded:
			w.checkAllowance(u)
		case a.first("admitted", u):
			u.admitted, a.admitted = true, a.admitted+u.units
			w.checkAdmitted(u)
		}
	}
	if !d.GetDegraded() && w.now.Sub(s.shippedAt) > abandonAfter+sealEvery {
		w.reached(takingWithoutKafka)
	}
}

func (w *world) observeSettlement(s *stream, entry *ledgerv1.Entry, settlement *ledgerv1.Settlement) {
	id, _ := ledger.ParseEntryID(settlement.GetDecisionId())
	real := settlement.GetUsage()[slices.IndexFunc(settlement.GetUsage(), func(a *ledgerv1.Amount) bool { return a.GetMeter() == "tokens" })].GetUnits()
	w.log("%s-%d settles %s at %d", s.name, entry.GetSeq(), id, real)
	for _, estimate := range w.model.decided[id] {
		a := estimate.account
		if a.Limit != "tokens" {
			continue
		}
		u := &use{account: a, entry: entry, stream: s, name: id.String(), units: real - estimate.units, since: estimate.since, version: estimate.version, degraded: estimate.degraded}
		a.uses = append(a.uses, u)
		switch {
		case u.units >= 0:
		case a.first("admitted", u):
			a.admitted, estimate.refund = a.admitted+u.units, u.units
		case a.firsts["admitted"+u.name].stream != s:
			w.reached(settledTwice)
		}
	}
}

func (w *world) observeImport(charge *ledgerv1.Charge, name string, at policy.Instant) {
	a := w.model.account(ledger.AccountWindowOf(charge))
	a.granted += charge.GetGranted()
	a.uses = append(a.uses, &use{
		account: a, entry: &ledgerv1.Entry{TimeUs: int64(at)}, name: name, units: charge.GetUnits(), version: charge.GetTerms().GetPolicyVersion(),
		since: ledger.TermsOf(charge).Since,
	})
	w.log("import of %d units and a top-up of %d to %s", charge.GetUnits(), charge.GetGranted(), a)
}

// termsOf returns an account's terms under a release.
func (w *world) termsOf(a *account, version uint32) policy.Terms {
	quotas := w.quotas(a.Tenant, w.scenario.history.Release(version).Effective)
	return quotas[slices.IndexFunc(quotas, func(q policy.Applied) bool { return q.Limit.Name == a.Limit })].Terms
}

// owes reports whether a folder has admitted anything without Redis to a window that is still open.
func (m *model) owes(f *folder, now policy.Instant) bool {
	return slices.ContainsFunc(m.order, func(a *account) bool { return a.Window.End > now && a.withoutRedis[f] > 0 })
}

func (m *model) noteTotals(p *process, at policy.Instant) {
	if m.totalsRead == nil {
		m.totalsRead = map[*process]policy.Instant{}
	}
	m.totalsRead[p] = at
}

// forgetRepairs is called when Redis has lost its data, and the repairs with it.
func (m *model) forgetRepairs() {
	for _, a := range m.order {
		a.repairedFrom = 0
	}
}

// counted is the uses that the ledger should count: those that reached it, and of each name the earliest.
func (a *account) counted() (uses []*use) {
	places := map[string]int{}
	for _, u := range a.uses {
		switch i, repeated := places[u.name]; {
		case u.stream != nil && !u.stream.has(u.entry.GetSeq()):
		case !repeated || u.name == "":
			places[u.name], uses = len(uses), append(uses, u)
		case earlier(u.entry, uses[i].entry):
			uses[i] = u
		}
	}
	return uses
}

// split places an account's units one at a time, under the first release and then the second.
func (w *world) split(a *account, repaid int64) (s policy.Split) {
	var units [3]int64
	for _, u := range a.counted() {
		units[u.version] += u.units
	}
	if units[2] < 0 {
		units[1] += units[2]
	}
	for version := uint32(1); version <= 2; version++ {
		if units[version] <= 0 {
			continue
		}
		terms := w.termsOf(a, version)
		for range units[version] {
			switch {
			case s.Included < terms.Quota+a.granted-repaid:
				s.Included++
			case s.Borrowed < terms.BorrowMax:
				s.Borrowed++
			case s.Overage < terms.OverageMax:
				s.Overage++
			default:
				s.Excess++
			}
		}
	}
	return s
}
