// Package grants makes and voids lasting grants: it checks each against the history, works out what it does to
// the bills, and appends it to the tenants topic. A fault of a request is a *policy.FieldError, or one of package refusal.
package grants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"quotaledger/billing"
	"quotaledger/internal/balances"
	"quotaledger/internal/refusal"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
)

// Service makes and voids grants. It is safe for concurrent use.
type Service struct {
	// Biller has the same History, which CatchUp brings up to date.
	Biller  *billing.Biller
	History *policy.History
	CatchUp func(context.Context) error
	// Log has the adjustments, which share their ids with grants.
	Log *kafka.Log
	// Publish signs grants that have one Actor, Reason and Made, and appends them to the tenants topic.
	Publish func(context.Context, ...policy.Grant) error
	Now     func() policy.Instant
}

// Done is what came of a request.
type Done struct {
	// Grants are those that were made or voided.
	Grants []policy.Grant
	// Repeat marks a request that had been met already, and so has no amounts.
	Repeat   bool
	Effects  []billing.Effect
	Credits  []billing.CreditEffect
	Warnings []string
}

// Admit is shown a request's amounts before anything is written. If it returns false, nothing is. It may be nil.
type Admit func(Done) (bool, error)

func (admit Admit) asks(done Done) (bool, error) {
	if admit == nil {
		return true, nil
	}
	return admit(done)
}

// Find returns a tenant's grant with an id, which may be voided.
func Find(h *policy.History, tenant, id string) (policy.Grant, bool) {
	all := h.Grants(tenant)
	if i := slices.IndexFunc(all, func(g policy.Grant) bool { return g.ID == id }); i >= 0 {
		return all[i], true
	}
	return policy.Grant{}, false
}

// Describe says what a grant is.
func Describe(g policy.Grant) string {
	text := fmt.Sprintf("a grant of %s to %q", balances.Words(g.Units, g.Currency), g.Limit)
	if g.Subject != "" {
		text += fmt.Sprintf(" for the subject %q", g.Subject)
	}
	if g.Paid != "" {
		text += fmt.Sprintf(", paid with %s %s", g.Paid, g.PaidCurrency)
	}
	if g.Expires == policy.Forever {
		return fmt.Sprintf("%s, from %s and never expiring", text, g.At)
	}
	return fmt.Sprintf("%s, from %s and expiring at %s", text, g.At, g.Expires)
}

// Make makes a grant, unless the tenant has the same one under its id. After an error from a store, call it again.
func (s *Service) Make(ctx context.Context, r Request) (Done, error) {
	r.Tenant, r.Limit = policy.Normalize(r.Tenant), policy.Normalize(r.Limit)
	change, err := s.Biller.NewChange(ctx)
	if err != nil {
		return Done{}, err
	}
	if earlier, found := Find(s.History, r.Tenant, r.ID); found {
		return r.repeats(earlier)
	}
	g, err := r.grant(s.History, s.Now())
	if err == nil {
		err = s.checkID(ctx, g, r.Taken)
	}
	if err != nil {
		return Done{}, err
	}
	done, err := amounts(ctx, change, g)
	done.Warnings = slices.Concat(done.Warnings, warningsOf(s.History, g), Doubts("grant", r.Amount, g.Currency), Doubts("paid", r.Paid, g.PaidCurrency))
	if err != nil {
		return done, err
	}
	if admitted, err := r.Admit.asks(done); err != nil || !admitted {
		return done, err
	}
	if err := s.publish(ctx, g); err != nil {
		return Done{}, err
	}
	switch first, found := Find(s.History, g.Tenant, g.ID); {
	case !found:
		return Done{}, &policy.FieldError{Field: "grant", Problem: "was not made, since it and another at the same time are more than an account may be granted"}
	case first != g:
		return r.repeats(first)
	}
	// Of a grant and another write that did not find each other before, at least one now finds the other.
	if err = s.checkID(ctx, g, r.Taken); errors.Is(err, refusal.ErrIDTaken) {
		g.Voided, g.Reason, g.Made = true, "another write took its id at the same time", s.Now()
		if failed := s.publish(ctx, g); failed != nil {
			return Done{}, refusal.Conflict("%w. The grant was made as well, and could not be voided: %w", err, failed)
		}
	}
	return done, err
}

func (s *Service) checkID(ctx context.Context, g policy.Grant, taken func() error) error {
	if taken != nil {
		if err := taken(); err != nil {
			return err
		}
	}
	return s.CheckAdjustments(ctx, g.Tenant, g.ID)
}

// CheckAdjustments refuses an id that a top-up, a usage correction, a credit or a debit has.
func (s *Service) CheckAdjustments(ctx context.Context, tenant, id string) error {
	other, err := s.Biller.FindAdjustment(ctx, s.Log, tenant, id)
	if err == nil && other != nil {
		err = refusal.IDTaken("tenant %q already has a different adjustment %q (%s, by %s)", tenant, id, other, other.Actor)
	}
	return err
}

// publish returns once the history has the grants, and all that came before them.
func (s *Service) publish(ctx context.Context, grants ...policy.Grant) error {
	if err := s.Publish(ctx, grants...); err != nil {
		return err
	}
	return s.CatchUp(ctx)
}

// amounts works out what new grants or voids would do.
func amounts(ctx context.Context, change *billing.Change, grants ...policy.Grant) (done Done, err error) {
	if err := change.AddGrants(ctx, grants...); err != nil {
		return done, err
	}
	if done.Effects, err = change.Effects(ctx); err != nil {
		return done, err
	}
	for _, cause := range change.Refusals {
		done.Warnings = append(done.Warnings, fmt.Sprintf("a restatement is refused, so the grant may not cover this usage: %v", cause))
	}
	done.Warnings = append(done.Warnings, change.Warnings...)
	done.Grants = grants
	done.Credits, err = change.Credits(ctx)
	return done, err
}

// Void asks for some of a tenant's grants to be taken out, as if they had never been made.
type Void struct {
	Tenant        string
	IDs           []string
	Actor, Reason string
	Admit         Admit
}

// Void passes over a grant that is void already. If an id is unknown, it writes nothing.
func (s *Service) Void(ctx context.Context, v Void) (Done, error) {
	if err := refusal.CheckActor(v.Actor, v.Reason); err != nil {
		return Done{}, err
	}
	change, err := s.Biller.NewChange(ctx)
	if err != nil {
		return Done{}, err
	}
	var voids []policy.Grant
	now := s.Now()
	for _, id := range slices.Compact(slices.Sorted(slices.Values(v.IDs))) {
		g, found := Find(s.History, v.Tenant, id)
		if !found {
			return Done{}, refusal.NotFound("tenant %q has no grant %q, so nothing was voided; %s", v.Tenant, id,
				cmp.Or(s.Unvoidable(ctx, v.Tenant, id), "`grants` lists those that it has"))
		}
		if !g.Voided {
			g.Voided, g.Actor, g.Reason, g.Made = true, v.Actor, v.Reason, now
			voids = append(voids, g)
		}
	}
	if len(voids) == 0 {
		_, err := v.Admit.asks(Done{Repeat: true})
		return Done{Repeat: true}, err
	}
	done, err := amounts(ctx, change, voids...)
	if err != nil {
		return done, err
	}
	if admitted, err := v.Admit.asks(done); err != nil || !admitted {
		return done, err
	}
	return done, s.publish(ctx, voids...)
}

// Unvoidable explains an id that is a rollover's or another adjustment's. It returns "" for any other, or if it cannot tell.
func (s *Service) Unvoidable(ctx context.Context, tenant, id string) string {
	if isRollover(id) {
		return fmt.Sprintf("%q names a rollover, which follows from the policy and the usage, and cannot be voided", id)
	}
	if other, err := s.Biller.FindAdjustment(ctx, s.Log, tenant, id); err == nil && other != nil {
		return fmt.Sprintf("%q names an adjustment (%s): to undo it, enter its opposite with `adjust` under another id", id, other)
	}
	return ""
}
