package billing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/refusal"
	"quotaledger/internal/restate"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Restatement asks for past usage to be rated again, under the history as it stands.
type Restatement struct {
	// Tenant is empty for all tenants.
	Tenant string
	// Span is widened to whole UTC hours. An End of 0 leaves it open.
	Span                  policy.Window
	Actor, Reason, Region string
	// Release, unless it is 0, is first recorded to govern the span, by Publish. An open span then reaches
	// no further than that release did, unless it starts later than that.
	Release uint32
	Publish func(context.Context, ...policy.PriceCorrection) error
	// Admit, unless it is nil, is shown the amounts before anything is written. Unless it returns true, the call is a dry run.
	Admit  func(Correction) (bool, error)
	DryRun bool
}

// Correction is what a restatement or a void does.
type Correction struct {
	// Effects are the amounts that change.
	Effects []Effect
	// Credits are the accounts whose credit changes.
	Credits []CreditEffect
	// Room is what each account may use beyond what it could before, in windows that have not ended. It may be negative.
	Room map[ledger.Account]int64
	// Entries is how many restatements were written, or Rows how many rows were voided. A dry run counts only Rows.
	Entries, Rows int
	// Span is what a restatement's release governs.
	Span     policy.Window
	Warnings []string
}

// Restate returns once the ledger shows the restatement, and leaves the adjustments to the next close. If any
// of the span cannot be restated, it writes nothing. After any other error, run it again.
func (b *Biller) Restate(ctx context.Context, r Restatement) (Correction, error) {
	r.Tenant = policy.Normalize(r.Tenant)
	if err := refusal.CheckActor(r.Actor, r.Reason); err != nil {
		return Correction{}, err
	}
	switch now := b.now(); {
	case r.Span.Start >= now:
		return Correction{}, invalid("from", "the span must start in the past")
	case r.Span.End != 0 && r.Span.End <= r.Span.Start:
		return Correction{}, invalid("to", "the span must end after it starts")
	case r.Span.End > now && r.Release != 0:
		return Correction{}, invalid("to", "corrected prices must end by now, and %s is still to come", r.Span.End)
	}
	change, err := b.NewChange(ctx)
	if err != nil {
		return Correction{}, err
	}
	scopes, corrections, err := change.addRestatement(ctx, r)
	if err != nil {
		return Correction{}, err
	}
	if r.Release != 0 {
		err = change.readPendingIn(ctx, scopes)
	} else {
		change.asPosted, err = b.leftAsPosted(ctx)
	}
	if err != nil {
		return Correction{}, err
	}
	done, lacking, err := change.conclude(ctx, scopes)
	if len(corrections) > 0 {
		done.Span, done.Warnings = corrections[0].Span, append(done.Warnings, change.unrepriced()...)
	}
	if err != nil {
		return done, err
	}
	if admitted, err := admits(r.Admit, done); err != nil || !admitted || r.DryRun {
		return done, err
	}
	if corrections = slices.DeleteFunc(corrections, b.isLatest); len(corrections) > 0 {
		if err := cmp.Or(r.Publish(ctx, corrections...), b.config.CatchUp(ctx)); err != nil {
			return done, err
		}
	}
	return done, b.write(ctx, func(add func(*ledgerv1.Entry) error) error {
		err := b.restateAll(ctx, lacking, func(e *ledgerv1.Entry) error { done.Entries++; return add(e) })
		// A closed period may come to another amount with the same usage, if it was posted under an older rule.
		for i, e := range done.Effects {
			if err == nil && e.Closed && (i == 0 || done.Effects[i-1].Tenant != e.Tenant) {
				scope := restate.Scope{Tenant: e.Tenant, Actor: r.Actor, Reason: r.Reason}
				err = add(scope.NewEntry(restate.HourOf(e.PeriodStart.Add(time.Hour-time.Microsecond)), r.Region))
			}
		}
		return err
	})
}

// readPendingIn is readPending for those of the change's own scopes in which earlier records have left anything to restate.
func (c *Change) readPendingIn(ctx context.Context, scopes map[string]*restate.Scope) error {
	var records []restate.Record
	for tenant, scope := range scopes {
		records = append(records, restate.Record{Tenant: tenant, At: max(scope.Span.Start, c.from[tenant]), Signed: c.biller.now()})
	}
	pending, err := c.pendingFor(ctx, records)
	if err != nil {
		return err
	}
	for tenant := range pending {
		pending[tenant] = scopes[tenant]
	}
	return c.readPending(ctx, pending)
}

// leftAsPosted picks the closed periods that no biller is about to rate again. If one of them comes to another amount
// than was posted, that is owed to an older rule and not to another write, and only a restatement would post it.
func (b *Biller) leftAsPosted(ctx context.Context) (func(tenant string, end policy.Instant) bool, error) {
	progress, err := b.books.Progress(ctx)
	if err != nil || progress.Inserted == 0 {
		return nil, err
	}
	next, err := b.passAfter(ctx, progress)
	if err != nil {
		return nil, err
	}
	due, err := next.dueTenants(ctx)
	return func(tenant string, end policy.Instant) bool {
		from, pending := due[tenant]
		return !pending || end <= from.Start
	}, err
}

// conclude adds the scopes' restatements, and returns the scopes that lack any. Here a refusal is an error.
func (c *Change) conclude(ctx context.Context, scopes map[string]*restate.Scope) (done Correction, lacking map[string]*restate.Scope, err error) {
	if lacking, err = c.addRestatements(ctx, scopes); err != nil {
		return done, nil, err
	}
	if len(c.Refusals) > 0 {
		return done, nil, refusal.Conflict("%w\nNothing was written. Later hours can be restated, and `adjust` can correct the earlier ones",
			errors.Join(c.Refusals[:min(len(c.Refusals), maxRefusals)]...))
	}
	done.Warnings, done.Room = c.Warnings, c.room()
	if done.Effects, err = c.Effects(ctx); err == nil && len(c.overdraws) > 0 {
		err = refusal.Conflict("%s\nNothing was written. Undo the correction first: %s", strings.Join(c.overdraws[:min(len(c.overdraws), maxRefusals)], "\n"), undoTheCorrection)
	}
	if err == nil {
		done.Credits, err = c.Credits(ctx)
	}
	return done, lacking, err
}

const maxRefusals = 20

// addRestatement touches the periods that r covers, and adds its price corrections. It returns those, and
// the scopes that are to be restated.
func (c *Change) addRestatement(ctx context.Context, r Restatement) (map[string]*restate.Scope, []policy.PriceCorrection, error) {
	firsts, err := c.firstTimes(ctx, r.Tenant)
	if err != nil {
		return nil, nil, err
	}
	var suspects restate.Due
	var corrections []policy.PriceCorrection
	span := policy.Window{Start: r.Span.Start, End: cmp.Or(r.Span.End, policy.Forever)}
	if r.Release != 0 {
		// A correction also changes when the terms after it took effect, and a biller would restate that anyway.
		span.End = policy.Forever
		corrections, err = c.addCorrections(r, slices.Sorted(maps.Keys(firsts)))
	} else if r.Tenant == "" {
		suspects, err = c.restater().Suspects(ctx)
	}
	var reached restate.Due
	if err == nil && c.history.Prorates() {
		// A correction may split or join a window that began before its span.
		records := make([]restate.Record, len(corrections))
		for i, correction := range corrections {
			records[i] = restate.Record{Tenant: correction.Tenant, At: correction.Span.Start, Signed: correction.Made}
		}
		reached, err = c.restater().DueFor(ctx, records)
	}
	scopes := map[string]*restate.Scope{}
	for tenant, first := range firsts {
		c.touch(tenant, max(first, span.Start))
		if suspects.Scopes == nil || suspects.Scopes[tenant] != nil {
			scopes[tenant] = &restate.Scope{Tenant: tenant, Span: span, Actor: r.Actor, Reason: r.Reason}
		}
		if earlier := reached.Scopes[tenant]; earlier != nil {
			scopes[tenant].Span.Start = min(span.Start, earlier.Span.Start)
		}
	}
	return scopes, corrections, err
}

// firstTimes returns the time of the first record or entry of one tenant, or else of each.
func (c *Change) firstTimes(ctx context.Context, only string) (map[string]policy.Instant, error) {
	var which restate.Groups
	tenants := []string{only}
	if only == "" {
		tenants = c.history.Tenants()
	} else {
		which.Tenants = tenants
	}
	firsts := map[string]policy.Instant{}
	for _, tenant := range tenants {
		if first, known := c.history.FirstRecord(tenant); known {
			firsts[tenant] = min(first, c.until)
		}
	}
	err := c.biller.entries.Groups(ctx, which, func(g restate.Group) {
		if first, known := firsts[g.Tenant]; !known || g.First < first {
			firsts[g.Tenant] = g.First
		}
	})
	if err == nil && only != "" && len(firsts) == 0 {
		err = refusal.NotFound("tenant %q has no record and no usage; `tenant list` shows the known tenants", only)
	}
	return firsts, err
}

// Outdated names the first thousand periods that a restatement would change, and that no biller is about
// to restate. It writes nothing, and logs what it cannot tell.
func (b *Biller) Outdated(ctx context.Context) ([]string, error) {
	progress, err := b.books.Progress(ctx)
	if err != nil {
		return nil, err
	}
	change, err := b.NewChange(ctx)
	if err != nil {
		return nil, err
	}
	suspects, err := b.restater().Suspects(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := change.addRestatements(ctx, suspects.Scopes); err != nil {
		return nil, err
	}
	for _, cause := range change.Refusals[:min(len(change.Refusals), maxRefusals)] {
		b.config.Log.Warn("verify: cannot tell whether a restatement would change a bill", "cause", cause)
	}
	effects, err := change.Effects(ctx)
	if err != nil || len(effects) == 0 {
		return nil, err
	}
	pending, err := b.restater().DueSince(ctx, progress.Inserted, b.config.CatchUp)
	var messages []string
	for _, e := range effects {
		if pending.Scopes[e.Tenant] == nil && len(messages) < maxDifferences {
			messages = append(messages, fmt.Sprintf("tenant %q, period from %s: a restatement would change it from %s to %s %s%s; `restate` makes it",
				e.Tenant, e.PeriodStart, e.Before, e.After, e.Currency, e.earnedClause()))
		}
	}
	return messages, err
}
