package billingsim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/internal/tenants"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/billingsim/model"
)

const (
	actor  = "finance"
	reason = "agreed with the customer"
)

// command runs a command in one of two ways. Mostly it runs among whatever else is happening. Otherwise the
// ledger is first brought up to date, it runs alone, and the amounts that it shows must be the model's.
func (w *world) command(name string, run func(*process) ([]billing.Effect, error)) {
	alone := w.chance(0.2) && w.ClickHouse == nil
	var before totals
	if alone {
		w.compareAll()
		w.tick()
		before = w.totals()
	}
	p := w.newProcess(name)
	p.start(func() error {
		effects, err := run(p)
		if err == nil && alone {
			w.checkEffects(name, effects, before)
		}
		says := func(words string) bool { return strings.Contains(fmt.Sprint(err), words) }
		if says("corrections would take back") || says("grants would take away") || says("governs nothing") || says("has no record and no usage") || p.disturbed && says("when this began") {
			w.trace("%s is refused: %v", name, err)
			return nil
		}
		return err
	})
	// The others write the model's facts before they start, or after they end.
	if alone || name != "restate" && name != "void" {
		p.finish()
	} else {
		p.proceed()
	}
}

func (w *world) changePlan() {
	t := pick(w, w.tenants...)
	w.setTenantByCommand(t, policy.TenantRecord{Plan: w.anyPlan(), At: w.recordTime(t)})
}

// visitPlan puts a tenant on another plan for a few hours around some usage.
func (w *world) visitPlan() {
	t := pick(w, w.tenants...)
	if len(t.Usage) == 0 {
		return
	}
	at := policy.Instant(pick(w, t.Usage...).At)
	back := w.books(t).TermsAt(model.Time(at)).Plan.Name
	w.setTenant(t, policy.TenantRecord{Plan: w.anyPlan(), At: max(origin, w.between(at-3*hour, at))})
	w.setTenant(t, policy.TenantRecord{Plan: pick(w, back, back, w.anyPlan()), At: w.between(at+second, at+3*hour)})
}

func (w *world) changeCalendar() {
	t := pick(w, w.tenants...)
	r := policy.TenantRecord{Plan: pick(w, "", "", w.anyPlan()), At: w.recordTime(t)}
	if r.Timezone, r.BillingDay = w.anyCalendar(); r.Timezone != "" || r.BillingDay != 0 {
		w.setTenantByCommand(t, r)
	}
}

func (w *world) changeStatus() {
	t := pick(w, w.tenants...)
	at := w.recordTime(t)
	w.setTenantByCommand(t, policy.TenantRecord{Status: pick(w, policy.Closed, policy.Closed, policy.Suspended), At: at})
	w.setTenant(t, policy.TenantRecord{Status: policy.Active, At: w.between(at, at+pick(w, day, 40*day))})
}

func (w *world) recordTime(t *tenant) policy.Instant {
	return pick(w, w.now, w.between(w.now, w.now+20*day), w.past(t), w.past(t))
}

func (w *world) setTenantByCommand(t *tenant, r policy.TenantRecord) {
	w.command("tenant set", func(p *process) (effects []billing.Effect, err error) {
		records := w.prepare(t, r)
		change, err := p.NewChange(w.ctx)
		if err == nil {
			err = change.AddRecords(w.ctx, records...)
		}
		if err == nil {
			effects, err = change.Effects(w.ctx)
		}
		w.addRecords(t, records)
		return effects, err
	})
}

func (w *world) setTenant(t *tenant, r policy.TenantRecord) { w.addRecords(t, w.prepare(t, r)) }

// prepare returns the record that the product's writer makes of a change, or none for a repeat.
func (w *world) prepare(t *tenant, r policy.TenantRecord) []policy.TenantRecord {
	// A running biller may be about to close a period. A real writer allows for that when recorders are behind.
	t.inUse = t.inUse || len(t.Records) > 0 && slices.ContainsFunc(w.billers[:], func(p *process) bool { return slices.Contains(w.running, p) })
	changes := tenants.Changes{History: w.latest.History, Now: w.now, Unused: func(string) bool { return !t.inUse }}
	r.Tenant = t.name
	var discount tenants.Discount
	if d := r.Discount; d.ID != "" {
		if discount, r.Discount = (tenants.Discount{ID: d.ID, Percent: d.Percent.String()}), (policy.Discount{}); d.Expires != 0 {
			discount.Expires = d.Expires.String()
		}
	}
	_, err := changes.Add(r, r.At.String(), discount)
	w.must(err)
	return changes.Records
}

func (w *world) addRecords(t *tenant, records []policy.TenantRecord) {
	for _, r := range records {
		w.trace("a tenant record: %+v", r)
		fact := model.Record{At: model.Time(r.At), Plan: r.Plan, Zone: r.Timezone, BillingDay: r.BillingDay, Status: string(r.Status)}
		fact.Discount = model.Discount{ID: r.Discount.ID, Percent: int64(r.Discount.Percent / onePercent), Expires: model.Time(r.Discount.Expires)}
		if t.inUse {
			fact.InUseAt = model.Time(w.now)
		}
		t.Records = append(t.Records, fact)
		for kind, is := range map[string]bool{
			"plan dated into a closed period": r.Plan != "" && w.isClosed(t.name, r.At), "plan dated into the future": r.Plan != "" && r.At > w.now,
			"new time zone with usage": r.Timezone != "" && t.inUse, "new billing day with usage": r.BillingDay != 0 && t.inUse, "tenant closed": r.Status == policy.Closed,
		} {
			if is {
				w.happened(kind)
			}
		}
		w.storeLater(r)
		signed := w.now
		w.write(func(h *policy.History) error { return h.AddSignedRecord(r, signed) })
	}
}

// adjust enters a top-up, a usage correction, a credit or a debit.
func (w *world) adjust() {
	w.command("adjust", func(p *process) ([]billing.Effect, error) {
		t := pick(w, w.tenants...)
		a := billing.Adjustment{Region: region, Adjustment: books.Adjustment{
			Tenant: t.name, ID: fmt.Sprint("case-", w.step), At: pick(w, w.now, w.past(t)), Actor: actor, Reason: reason,
		}}
		if w.books(t).TermsAt(model.Time(a.At)).Plan.Name == "" {
			return nil, nil
		}
		after, upToDate := t.Tenant, w.isUpToDate()
		kind := w.fillAdjustment(&a, &after)
		w.trace("adjust %s at %s: %s %s", t.name, a.At, &a.Adjustment, a.Subject)
		done, err := p.MakeAdjustment(w.ctx, nil, a, billing.Conditions{})
		if upToDate {
			w.checkRefusal(t, &after, err)
		}
		if err == nil {
			t.Tenant, t.inUse = after, true
			w.happened(kind)
		}
		return done.Effects, err
	})
}

// fillAdjustment chooses what an adjustment does, and adds it to some facts. It returns its kind.
func (w *world) fillAdjustment(a *billing.Adjustment, facts *model.Tenant) string {
	at, units := model.Time(a.At), w.upTo(20)
	kind := pick(w, "credit or debit", "top-up", "top-up", "negative top-up", "added units", "units taken back", "units taken back")
	switch kind {
	case "top-up":
		a.Grant = units
	case "negative top-up":
		a.Grant = -units
	case "added units":
		a.Usage = units
	case "units taken back":
		a.Usage = -units
	default:
		amount := fmt.Sprint(pick(w, units, -units))
		parsed, err := money.Parse(amount)
		w.must(err)
		a.Amount, facts.Amounts = parsed, append(slices.Clip(facts.Amounts), model.Amount{At: at, ID: a.ID, Money: model.Money(amount)})
		return kind
	}
	before := facts.Work(w.span())
	account := model.Account{Quota: pick(w, before.TermsAt(at).Plan.Quotas...).Name}
	if a.Limit = account.Quota; before.QuotaAt(a.Limit, at).PerApp {
		account.App, a.Subject = "web", "app=web"
	}
	meter := before.QuotaAt(a.Limit, at).Meter
	a.Grant, a.Usage = w.scaled(meter, a.Grant), w.scaled(meter, a.Usage)
	facts.Adjust(w.span(), model.Adjustment{At: at, Account: account, Granted: a.Grant, Used: a.Usage})
	return kind
}

// restate corrects the prices of a span, or restates it as it is.
func (w *world) restate() {
	t := pick(w, w.tenants...)
	r := billing.Restatement{Tenant: pick(w, t.name, t.name, ""), Actor: actor, Reason: reason, Region: region}
	if r.Span.Start = w.past(t) - second; w.chance(0.5) {
		r.Span.End = w.between(r.Span.Start+second, w.now)
	}
	if w.chance(0.8) {
		r.Release = uint32(w.upTo(int64(len(w.policy.Releases))))
	}
	w.command("restate", func(p *process) ([]billing.Effect, error) {
		w.trace("restate %q from %s to %s under release %d", r.Tenant, r.Span.Start, r.Span.End, r.Release)
		r.Publish = func(_ context.Context, corrections ...policy.PriceCorrection) error {
			if err := p.pause("Publish"); err != nil {
				return err
			}
			for _, c := range corrections {
				w.addCorrection(r, c)
			}
			return p.pause("Published")
		}
		done, err := p.Restate(w.ctx, r)
		return done.Effects, err
	})
}

func (w *world) addCorrection(asked billing.Restatement, c policy.PriceCorrection) {
	w.trace("a price correction: %+v", c)
	if c.Tenant != cmp.Or(asked.Tenant, c.Tenant) || c.Version != asked.Release || c.Span.Start != asked.Span.Start || c.Span.End != cmp.Or(asked.Span.End, c.Span.End) {
		w.fail("A command does what it is asked", "restate %+v wrote %+v", asked, c)
	}
	// It is signed as it is published, and no two at the same moment.
	c.Made = w.now + policy.Instant(len(w.written))
	for _, t := range w.tenants {
		if t.name == cmp.Or(c.Tenant, t.name) {
			t.Corrections = append(t.Corrections, model.Correction{Span: model.Span{Start: model.Time(c.Span.Start), End: model.Time(c.Span.End)}, Release: int(c.Version)})
		}
	}
	w.happened("price correction")
	w.storeCorrectionLater(c)
	w.write(func(h *policy.History) error { return h.AddCorrection(c) })
}

// void takes out a row that has been recorded, or its whole import. It may be void already.
func (w *world) void() {
	if len(w.rows) == 0 {
		return
	}
	one, whole := pick(w, w.rows...), w.chance(0.3)
	v, kind := billing.Void{Tenant: one.tenant.name, IDs: []string{one.entry.GetImported().GetId()}, Actor: actor, Reason: reason}, "row voided"
	if whole {
		v, kind = billing.Void{Imports: []string{one.entry.GetStream()}, Actor: actor, Reason: reason}, "row voided with its import"
	}
	if slices.ContainsFunc(w.streams, func(s *stream) bool { return s.name == one.entry.GetStream() }) {
		return
	}
	asked := slices.DeleteFunc(slices.Clone(w.rows), func(r *row) bool { return r != one && !slices.Contains(v.Imports, r.entry.GetStream()) })
	w.command("void", func(p *process) ([]billing.Effect, error) {
		w.trace("void %+v", v)
		// A row is void once the log has its void, since the command may get no further.
		p.wrote = func(e *ledgerv1.Entry) {
			for _, r := range asked {
				if r.entry.GetImported().GetId() == e.GetAdjustment().GetVoids().GetId() {
					r.usage().Void = true
					w.happened(kind)
				}
			}
		}
		done, err := p.Void(w.ctx, v)
		if err == nil && slices.ContainsFunc(asked, func(r *row) bool { return !r.usage().Void }) {
			w.fail("A command does what it is asked", "void %+v left a row", v)
		}
		return done.Effects, err
	})
}
