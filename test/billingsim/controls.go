package billingsim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"quotaledger/policy"
	"quotaledger/test/billingsim/model"
)

// controlling reports whether the seed has overrides and resets.
func (w *world) controlling() bool { return w.seed%5 == 2 }

// control sometimes overrides or resets a quota, or ends an override. It has random numbers of its own, so that
// a seed's other events do not depend on it.
func (w *world) control() {
	dice := rand.New(rand.NewPCG(w.seed, uint64(w.step)))
	t := w.tenants[dice.IntN(len(w.tenants))]
	if !w.controlling() || dice.IntN(5) > 0 {
		return
	}
	books, now := w.books(t), model.Time(w.now)
	quotas := books.TermsAt(now).Plan.Quotas
	if len(quotas) == 0 {
		return
	}
	if i := slices.IndexFunc(t.Controls, func(c model.Control) bool { return !c.Reset && c.Holds(now) }); i >= 0 && dice.IntN(5) == 0 {
		c, _ := w.latest.Control(t.name, policy.Override, fmt.Sprint(i))
		c.Ended, t.Controls[i].End = w.now, now
		w.writeControl(c, "override ended")
		return
	}
	q := books.QuotaAt(quotas[dice.IntN(len(quotas))].Name, now)
	c := policy.Control{Kind: policy.Override, Tenant: t.name, ID: fmt.Sprint(len(t.Controls)), Limit: q.Name, Units: w.scaled(q.Meter, dice.Int64N(120)), At: w.now}
	fact := model.Control{Account: model.Account{Quota: q.Name}, Shape: q.Shape, Reset: dice.IntN(3) == 0}
	if fact.Reset {
		c.Kind = policy.Reset
	} else if dice.IntN(2) == 0 {
		c.Expires = w.now + policy.Instant(1+dice.Int64N(400))*hour
	}
	if q.PerApp && (fact.Reset || dice.IntN(2) == 0) {
		fact.App, c.Subject = "web", "app=web"
	}
	c, err := w.latest.CheckControl(c)
	if refusal, refused := errors.AsType[*policy.FieldError](err); refused && refusal.Field == "value" && c.Units > q.Adjustable {
		w.happened("override refused")
		return
	}
	w.must(err)
	fact.Span, fact.Units = spanOf(c.At, c.Expires), c.Units
	t.Controls = append(t.Controls, fact)
	w.writeControl(c, string(c.Kind))
}

// writeControl has every enforcer hear of a control at once. The terms of a call that one admitted without having
// heard stay as they were, which the model has no fact for.
func (w *world) writeControl(c policy.Control, kind string) {
	w.trace("%s: %+v", kind, c)
	w.write(func(h *policy.History) error { return h.AddControl(c) })
	for _, e := range w.enforcers {
		w.catchUp(&e.follower)
	}
	w.happened(kind)
}

// mayHaveIncludedMore reports whether a control may have raised what a quota includes. Such units stay included,
// unless they are restated, when a grant is dated before them. The model does not know what was restated.
func (w *world) mayHaveIncludedMore(t *tenant, quota string) bool {
	if !slices.ContainsFunc(t.Controls, func(c model.Control) bool { return c.Quota == quota }) {
		return false
	}
	for _, release := range w.policy.Releases {
		for _, plan := range release.Plans {
			if slices.ContainsFunc(plan.Quotas, func(q model.Quota) bool { return q.Name == quota && q.Price.Form == "" && q.BorrowMax == 0 }) {
				return true
			}
		}
	}
	return false
}
