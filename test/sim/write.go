package sim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/reconcile"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	loweredPastWatermark = "interleaving: a write lowers a counter while the watermark is held"
	besideFirstRelease   = "interleaving: a write holds beside a reconciler of the first release"

	// mostSteps is how often a writer tries its repair before it returns with a warning.
	mostSteps = 25
)

// hasWrites picks the seeds with writers: two in three of those with one region.
func hasWrites(seed uint64) bool { return seed%regionsEvery != 0 && seed%9 >= 3 }

// write is a top-up or added usage that has returned with no warning.
type write struct {
	charge   *ledgerv1.Charge
	returned policy.Instant
	// voided is set as soon as a void of it is in the log.
	voided bool
}

// writtenBy sums the writes that had returned by an instant.
func (a *account) writtenBy(at policy.Instant) (units, granted int64) {
	for _, wr := range a.writes {
		if wr.returned <= at && !wr.voided {
			units, granted = units+wr.charge.GetUnits(), granted+wr.charge.GetGranted()
		}
	}
	return units, granted
}

// checkObeyed demands that an admitted use leaves room for the usage that was written more than a second before it.
func (w *world) checkObeyed(u *use) {
	a := u.account
	if units, _ := a.writtenBy(policy.Instant(u.entry.GetTimeUs()).Add(-time.Second)); units > 0 && w.scenario.prepaid == nil && a.admitted+units > a.cap() {
		w.fail(atOnce, "%s has admitted %d, with writes of %d from over a second before, and its cap is at most %d", a, a.admitted, units, a.cap())
	}
}

// startWriters starts one writer for the tenants with traffic, and one that tests what enforcers answer after its writes.
func (w *world) startWriters() {
	if !hasWrites(w.seed) {
		return
	}
	w.spawn(nil, func() {
		for p := (&process{name: "writer"}); w.faulty; w.sleep(w.between(0, 3*time.Second)) {
			w.writeAny(p, pick(w, w.scenario.tenants...))
		}
	})
	w.spawn(nil, func() {
		for n, p := 0, (&process{name: "prober"}); w.faulty && w.scenario.prepaid == nil; n++ {
			if tenant := fmt.Sprint("quiet", n); w.chance(0.2) {
				w.probeControl(tenant)
			} else {
				w.probeWrites(p, tenant)
			}
			w.sleep(w.between(0, 3*time.Second))
		}
	})
}

// writeAny makes a write of any kind to a tenant's `tokens`. It reports whether that returned with no warning.
func (w *world) writeAny(p *process, tenant string) bool {
	quota := w.tokensAt(tenant, max(w.start, w.now.Add(-pick(w, 0, w.between(0, 20*time.Second)))))
	a, amount := w.model.account(accountOf(quota)), 1+w.Int64N(200)
	added := ledger.NewCharge(a.AccountWindow, quota.Day, quota.Limit.Meter, quota.Terms)
	kind, charges := "added usage", []*ledgerv1.Charge{added}
	voidable := slices.IndexFunc(a.writes, func(wr *write) bool { return !wr.voided && wr.charge.GetUnits() > 0 })
	switch corrected, choice := w.correctable(a), w.IntN(5); {
	case choice == 0:
		kind, added.Granted = "top-up", amount
	case choice == 1 && voidable >= 0:
		a.writes[voidable].voided = true
		kind, charges[0] = "void", proto.CloneOf(a.writes[voidable].charge)
		charges[0].Units = -charges[0].GetUnits()
	case choice >= 2 && corrected != nil && w.chance(0.7):
		amount = 1 + w.Int64N(corrected.units+corrected.refund)
		corrected.refund, a.admitted = corrected.refund-amount, a.admitted-amount
		old := corrected.entry.GetCharges()[slices.IndexFunc(corrected.entry.GetCharges(), func(c *ledgerv1.Charge) bool { return c.GetLimit() == "tokens" })]
		kind, charges[0] = "correction", ledger.NewCharge(a.AccountWindow, policy.Day(old.GetDay()), old.GetMeter(), ledger.TermsOf(old))
		if charges[0].Units = -amount; choice == 2 {
			kind, added.Units, charges = "restatement", amount, append(charges, added)
		}
	default:
		added.Units = amount
	}
	entry := &ledgerv1.Entry{Stream: fmt.Sprint("write", w.Uint32()), Seq: 1, TimeUs: int64(w.now), Region: region, Charges: charges}
	for i, charge := range charges {
		charge.Tally = ledger.NamedTally(ledger.ByAdjustment, fmt.Sprint(entry.GetStream(), "-", i), charge.GetUnits())
		w.observeImport(charge, charge.GetTally().GetName(), w.now)
	}
	w.kafka.produce([]*ledgerv1.Entry{entry})
	logged := w.now
	if !w.awaitRecorded() || !w.repairWrite(p, a, kind != "top-up") {
		w.reached("writes that returned a warning")
		return false
	}
	w.log("the %s of %s returns", kind, a)
	w.reached("writes: " + kind)
	if kind == "top-up" || kind == "added usage" {
		a.writes = append(a.writes, &write{charge: added, returned: w.now})
	} else if kind != "restatement" && w.ledger.watermark < logged.Add(-2*time.Second) {
		w.reached(loweredPastWatermark)
	}
	if w.scenario.firstRelease {
		w.reached(besideFirstRelease)
	}
	w.checkCounter(a.AccountWindow)
	return true
}

// correctable returns a recorded call that nothing else will refund, or nil.
func (w *world) correctable(a *account) *use {
	uses := slices.DeleteFunc(slices.Clone(a.uses), func(u *use) bool {
		return !u.admitted || u.name != "" || u.degraded || u.entry.GetDecision().GetReserved() || u.units+u.refund <= 0 || !u.stream.has(u.entry.GetSeq())
	})
	if len(uses) == 0 {
		return nil
	}
	return pick(w, uses...)
}

// awaitRecorded reports whether the ledger gets all that Kafka now has within 5 s.
func (w *world) awaitRecorded() bool {
	ends := w.kafka.records
	for range 50 {
		if w.disturb(w.now); w.kafka.committed[0] >= len(ends[0]) && w.kafka.committed[1] >= len(ends[1]) {
			return true
		}
		w.sleep(100 * time.Millisecond)
	}
	return false
}

// repairWrite runs the product's repair, and reports whether it finished.
func (w *world) repairWrite(p *process, a *account, backdated bool) bool {
	repair := reconcile.NewWriteRepair(reconcile.Config{
		Region: region, Counters: believedCounters{redisLink{w, p}, w.believed(p)}, Ledger: ledgerLink{w, p}, History: w.scenario.history,
		Publish: kafkaLink{w, p}.PublishOperations, Log: discard, NewToken: func() string { return fmt.Sprint(w.Uint32()) },
	}, []ledger.AccountWindow{a.AccountWindow}, backdated)
	// Only other repairs of a busy account, credit, the first release and a proof may hold a write up.
	excused := slices.Contains(w.scenario.tenants, a.Tenant) || w.scenario.firstRelease
	for range mostSteps {
		excused = excused || !w.proven()
		done, err := repair.Step(context.Background())
		if w.disturb(w.now); done || err != nil {
			return done
		}
		w.sleep(200 * time.Millisecond)
	}
	if !excused {
		w.fail(atOnce, "a write to %s does not hold after %d steps, with every store there", a, mostSteps)
	}
	return false
}

// probeWrites makes writes to a tenant that nobody else calls for. A second after each, it asks an enforcer for all that
// must remain, and then for more than can. checkObeyed judges the second answer, which also leaves a denial in the cache.
func (w *world) probeWrites(p *process, tenant string) {
	quota := w.tokensAt(tenant, w.now)
	a := w.model.account(accountOf(quota))
	used := func() (units int64) {
		for _, u := range a.uses {
			units += u.units
		}
		return units
	}
	if w.probe(tenant, 1+w.Int64N(quota.Terms.Quota)) == nil {
		return
	}
	for n := 0; n < 4 && w.faulty; n++ {
		w.sleep(w.between(0, 2*time.Second))
		// Leases and leaks are not the write's to remove.
		unspent := max(0, new(w.counter(a.AccountWindow)).Used()-used())
		if !w.proven() || !w.writeAny(p, tenant) {
			return
		}
		w.sleep(time.Second)
		room := quota.Terms.Quota + a.granted - used()
		if room > unspent {
			d := w.probe(tenant, room-unspent)
			if later := w.tokensAt(tenant, w.now.Add(time.Second)); d == nil || later.Window != quota.Window || later.Terms != quota.Terms {
				return
			}
			if w.reached("checks for all that a write left"); d.GetDeniedBy() == "tokens" {
				w.fail(atOnce, "%s has %d left a second after a write, with %d leased or leaked, and is refused the rest", a, room, unspent)
			}
		}
		if w.probe(tenant, 1+max(0, quota.Terms.Quota+a.granted-used())) == nil {
			return
		}
	}
}

// probeControl blocks a tenant that nobody else calls for, or overrides its `tokens` to 0, and then ends that.
func (w *world) probeControl(tenant string) {
	h := w.scenario.history
	for range 3 { // These bring a lease.
		if w.probe(tenant, 1) == nil {
			return
		}
	}
	c := policy.Control{Kind: policy.Block, Tenant: tenant, ID: "control", At: w.now}
	if w.chance(0.5) {
		c.Kind, c.Limit = policy.Override, "tokens"
	}
	c, err := h.CheckControl(c)
	for _, ended := range []bool{false, true} {
		if ended {
			c.Ended = w.now
		}
		if err = cmp.Or(err, h.AddControl(c)); err != nil {
			w.fail(recorded, "a sound control is refused: %v", err)
		}
		w.sleep(time.Second)
		d := w.probe(tenant, 1)
		if d == nil {
			return
		}
		// The limit `calls` may have too little for these few checks.
		if w.reached("checks after a control: " + string(c.Kind)); d.GetAllowed() != ended && d.GetDeniedBy() != "calls" {
			w.fail(atOnce, "%s is answered %q a second after %+v", tenant, d.GetReason(), c)
		}
	}
}

// probe makes a check at any enforcer. It returns nil unless that is healthy: it answers promptly, is not degraded, and knows the time.
func (w *world) probe(tenant string, tokens int64) (d *ledgerv1.Decision) {
	const prompt = 20 * time.Millisecond
	p, asked := w.anEnforcer(), w.now
	w.spawn(p, func() {
		p.enforcer.work(func() {
			answer := w.check(p, &request{tenant: tenant, tokens: tokens}, false)
			if w.disturb(w.now); answer.ID.Seq == 0 || answer.Degraded {
				return
			}
			if entry := p.enforcer.stream.entries[answer.ID.Seq-1]; policy.Instant(entry.GetTimeUs()).Sub(asked).Abs() < time.Second {
				d = entry.GetDecision()
			}
		})
	})
	w.sleep(prompt)
	return d
}

// firstReleaseCounters is Redis as a reconciler of the first release uses it: its repairs say nothing of writes.
type firstReleaseCounters struct{ believedCounters }

func (c firstReleaseCounters) Repair(ctx context.Context, repairs []counter.Repair) ([]counter.Repaired, error) {
	repairs = slices.Clone(repairs)
	for i := range repairs {
		repairs[i].Written, repairs[i].WrittenKnown = 0, false
	}
	return c.believedCounters.Repair(ctx, repairs)
}
