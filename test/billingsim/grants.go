package billingsim

import (
	"context"
	"fmt"
	"slices"

	"quotaledger/billing"
	"quotaledger/internal/grants"
	"quotaledger/policy"
	"quotaledger/test/billingsim/model"
)

// grant makes a lasting grant, of any date.
func (w *world) grant() {
	if !w.granting {
		return
	}
	w.command("grant", func(p *process) ([]billing.Effect, error) {
		t := pick(w, w.tenants...)
		r := grants.Request{Tenant: t.name, ID: fmt.Sprint("grant-", w.step), At: w.recordTime(t), Expires: policy.Forever, Actor: actor, Reason: reason}
		books, at := w.books(t), model.Time(r.At)
		if books.TermsAt(at).Plan.Name == "" {
			return nil, nil
		}
		q := books.QuotaAt(pick(w, books.TermsAt(at).Plan.Quotas...).Name, at)
		if q.Window == "hour" || w.mayHaveIncludedMore(t, q.Name) && r.At < w.now {
			return nil, nil
		}
		g := model.Grant{
			ID: r.ID, Account: model.Account{Quota: q.Name}, Meter: q.Meter, Span: model.Span{Start: at, End: model.Never},
			Units: w.scaled(q.Meter, w.upTo(pick[int64](w, 10, 60, 2000))), Paid: pick[model.Money](w, "", "10", "97", "1001"),
		}
		if r.Limit, r.Amount, r.Paid = q.Name, amountOf(q.Meter, g.Units), string(g.Paid); q.PerApp {
			g.App, r.Subject = "web", "app=web"
		}
		if w.chance(0.7) {
			r.Expires = w.expiry(t, r.At)
			g.End = model.Time(r.Expires)
		}
		w.trace("grant %+v", r)
		done, err := p.grants(func() { t.Grants, t.inUse = append(t.Grants, g), true }).Make(w.ctx, r)
		for kind, is := range map[string]bool{"grant": true, "grant dated into a closed period": w.isClosed(t.name, r.At), "grant dated into the future": r.At > w.now} {
			if is {
				w.happened(kind)
			}
		}
		return done.Effects, err
	})
}

// expiry returns a time after a grant's start, which is often the end of a period or the expiry of another grant.
func (w *world) expiry(t *tenant, start policy.Instant) policy.Instant {
	times := []policy.Instant{w.between(start+second, start+pick(w, hour, 3*day, 20*day, 45*day)), w.past(t)}
	if end := policy.Instant(w.books(t).PeriodAt(model.Time(start)).End); end < w.now+60*day {
		times = append(times, end)
	}
	if len(t.Grants) > 0 {
		times = append(times, policy.Instant(pick(w, t.Grants...).End))
	}
	return pick(w, slices.DeleteFunc(times, func(at policy.Instant) bool { return at <= start || model.Time(at) == model.Never })...)
}

// voidGrant takes out a grant, which may be void already.
func (w *world) voidGrant() {
	t := pick(w, w.tenants...)
	if len(t.Grants) == 0 {
		return
	}
	w.command("void of a grant", func(p *process) ([]billing.Effect, error) {
		g := &t.Grants[w.rng.IntN(len(t.Grants))]
		w.trace("void %s of %s", g.ID, t.name)
		done, err := p.grants(func() {}).Void(w.ctx, grants.Void{Tenant: t.name, IDs: []string{g.ID}, Actor: actor, Reason: reason})
		g.Void = true
		w.happened("grant voided")
		return done.Effects, err
	})
}

// grants returns the product's service, which calls published as it logs a grant.
func (p *process) grants(published func()) *grants.Service {
	return &grants.Service{
		Biller: p.Biller, History: p.follower.History, Now: func() policy.Instant { return p.now },
		CatchUp: func(context.Context) error { p.catchUp(&p.follower); return nil },
		Publish: func(_ context.Context, made ...policy.Grant) error {
			for _, g := range made {
				p.storeGrantLater(g)
				p.write(func(h *policy.History) error { return h.AddGrant(g) })
			}
			published()
			return nil
		},
	}
}
