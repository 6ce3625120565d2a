package billing

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"quotaledger/internal/refusal"
	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// CallCorrection asks for a reserved call to be charged its real usage, however it was settled.
type CallCorrection struct {
	Tenant   string
	Decision ledger.EntryID
	// Used is the real usage by meter. A meter left out stays as it is.
	Used          map[string]int64
	Actor, Reason string
	// Admit, unless it is nil, is shown the amounts before anything is written. Unless it returns true, the call is a dry run.
	Admit func(Correction) (bool, error)
}

// CorrectCall moves the quotas of the tenant's plan to a call's real usage, in the call's own windows and at its prices.
// It returns once the ledger shows that. The latest correction of a call counts, so after an error it may be run again.
func (b *Biller) CorrectCall(ctx context.Context, c CallCorrection) (Correction, error) {
	c.Tenant = policy.Normalize(c.Tenant)
	if err := refusal.CheckActor(c.Actor, c.Reason); err != nil {
		return Correction{}, err
	}
	change, err := b.NewChange(ctx)
	if err != nil {
		return Correction{}, err
	}
	decision, r, err := b.resettlementFor(ctx, c)
	if err != nil {
		return Correction{}, err
	}
	// The span also holds the settlement that counted so far, which is a microsecond later.
	scopes := map[string]*restate.Scope{c.Tenant: {Tenant: c.Tenant, Span: policy.Window{Start: r.At, End: r.At + 2}, Actor: c.Actor, Reason: c.Reason}}
	if err := change.readPending(ctx, scopes); err != nil {
		return Correction{}, err
	}
	change.resettlement = &r
	done, _, err := change.conclude(ctx, scopes)
	if err != nil {
		return done, err
	}
	if admitted, err := admits(c.Admit, done); err != nil || !admitted {
		return done, err
	}
	if err := b.write(ctx, func(add func(*ledgerv1.Entry) error) error { return add(r.Entry()) }); err != nil {
		return done, err
	}
	err = b.write(ctx, func(add func(*ledgerv1.Entry) error) error {
		return b.restateAll(ctx, scopes, func(e *ledgerv1.Entry) error { done.Entries++; return add(e) })
	})
	if err != nil {
		return done, err
	}
	counted, err := tables.Of(b.config.Store).SettlementOf(ctx, decision)
	if err == nil && !maps.Equal(counted.Usage, r.Usage) {
		done.Warnings = append(done.Warnings, "another correction or settlement of this call came at the same time, and that one counts; `explain` shows it")
	}
	return done, err
}

// unsettledLead is how long after its decision a correction of an unsettled call is dated. A settlement that is still on its way is later.
const unsettledLead = 100 * time.Microsecond

// resettlementFor looks up the call and what it is charged now, and refuses what cannot be corrected.
func (b *Biller) resettlementFor(ctx context.Context, c CallCorrection) (d clickhouse.Decision, r restate.Resettlement, err error) {
	t := tables.Of(b.config.Store)
	if d, err = b.config.Store.Decision(ctx, c.Decision); err == nil && d.Tenant == c.Tenant {
		r.Call, err = tables.Restating(t).Call(ctx, d.Tenant, policy.InstantOf(d.Time), c.Decision)
	}
	switch {
	case err != nil && !errors.Is(err, clickhouse.ErrNotRecorded):
		return d, r, err
	case r.Call == nil:
		return d, r, refusal.NotFound("the ledger has no decision %s of tenant %q; the view reservations lists the calls that can be corrected", c.Decision, c.Tenant)
	case !d.Allowed || !d.Reserved || r.Call.Repeat && r.Call.Name == "":
		return d, r, refusal.Conflict("the decision %s reserved nothing, so it has no usage to replace; `adjust --usage` corrects a quota by itself", c.Decision)
	}
	err = b.entries.Rows(ctx, restate.Rows{Tenant: d.Tenant, IDs: []string{d.ID}}, func(row *restate.Entry) error {
		if row.Voided {
			return nil
		}
		return refusal.Conflict("an import has charged what the call %s used past its estimate, and this would charge that again; first `void` the row with that id", d.ID)
	})
	if err != nil {
		return d, r, err
	}
	settled, err := t.SettlementOf(ctx, d)
	if err != nil {
		return d, r, err
	}
	r.At, r.Usage, r.Actor, r.Reason = r.Call.At.Add(unsettledLead), maps.Clone(d.Usage), c.Actor, c.Reason
	if !settled.Time.IsZero() {
		r.At = policy.InstantOf(settled.Time) - 1
	}
	for meter, units := range settled.Usage {
		if settled.Outcome != "expired" || units > r.Usage[meter] {
			r.Usage[meter] = units
		}
	}
	return d, r, b.applyUsed(r, c.Used)
}

// applyUsed puts the real amounts into r's usage. It refuses a meter that nothing knows, since a misspelled one would leave the estimate standing.
func (b *Biller) applyUsed(r restate.Resettlement, used map[string]int64) error {
	if len(used) == 0 {
		return invalid("used", "give the real usage of at least one meter")
	}
	var limits []*policy.Limit
	history, tenant := b.config.History, r.Call.Tenant
	if basis := history.Basis(tenant, r.Call.At); basis.Plan != "" {
		day, _ := history.Day(tenant, r.Call.At)
		limits = history.Release(basis.Version).Policy.On(day).Limits(basis.Plan, tenant)
	}
	for _, given := range slices.Sorted(maps.Keys(used)) {
		meter := policy.Normalize(given)
		_, had := r.Usage[meter]
		switch {
		case meter == policy.Requests:
			return invalid("used", "a call's requests cannot be changed; `adjust --usage` corrects a quota on them")
		case slices.ContainsFunc(limits, func(l *policy.Limit) bool { return l.Meter == meter && l.Currency != "" }):
			return invalid("used", "%q is worked out from other meters; give those", meter)
		case !had && !slices.ContainsFunc(limits, func(l *policy.Limit) bool { return l.Counts(meter) }):
			return invalid("used", "the call had no %q, and no limit of its plan counts that; it had %q", meter, slices.Sorted(maps.Keys(r.Usage)))
		}
		r.Usage[meter] = used[given]
	}
	if fault, faulty := errors.AsType[*policy.FieldError](policy.ValidateUsage(r.Usage)); faulty {
		return invalid("used", "%v", fault)
	}
	return nil
}
