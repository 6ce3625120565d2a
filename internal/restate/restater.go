package restate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Restater restates under one history.
type Restater struct {
	History *policy.History
	Ledger  Ledger
}

// Scope is the hours of one tenant that are to be restated, and why.
type Scope struct {
	Tenant string
	// Span is widened to whole hours, and may be empty. Hours holds the starts of further ones.
	Span          policy.Window
	Hours         map[policy.Instant]bool
	Actor, Reason string
	// Voiding, if set, picks rows to be treated as void, for a dry run.
	Voiding func(*Entry) bool
}

func (s *Scope) has(hour policy.Instant) bool {
	return s.Hours[hour] || s.Span.Start < s.Span.End && s.Span.Start < hour+oneHour && hour < s.Span.End
}

// bounds returns the least span of whole hours that holds the scope.
func (s *Scope) bounds() policy.Window {
	hours := slices.Collect(maps.Keys(s.Hours))
	if s.Span.Start < s.Span.End {
		hours = append(hours, HourOf(s.Span.Start), HourOf(s.Span.End-1))
	}
	if len(hours) == 0 {
		return policy.Window{}
	}
	return policy.Window{Start: slices.Min(hours), End: slices.Max(hours) + oneHour}
}

// Refusal says why an hour cannot be restated without a guess.
type Refusal struct {
	Tenant string
	Hour   policy.Instant
	Cause  string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("tenant %q cannot be restated in the hour from %s: %s", r.Tenant, r.Hour, r.Cause)
}

// Outcome is what a run left as it was.
type Outcome struct {
	// Refused is the latest hour that was refused, or nil. The other hours were restated.
	Refused *Refusal
	// Unmoved counts the top-ups and usage corrections whose quota the tenant no longer has at their time.
	Unmoved int
	// Corrections are the usage corrections in the scope, oldest first. Each keeps its size, whatever the calls now come to.
	Corrections []Correction
}

// Correction is a usage correction, in the window where it now counts.
type Correction struct {
	ledger.AccountWindow
	ID    string
	At    policy.Instant
	Units int64
}

// Run emits the restatements that a scope lacks, oldest first. Its memory grows with the accounts that one
// hour touches and with the calls that were retried, and not otherwise with the entries.
func (r Restater) Run(ctx context.Context, scope Scope, emit func(*ledgerv1.Entry) error) (Outcome, error) {
	var outcome Outcome
	span := scope.bounds()
	expired, err := r.Ledger.ExpiredUntil(ctx, scope.Tenant, span)
	if err != nil {
		return outcome, err
	}
	if expired > 0 {
		span.Start = HourOf(expired) + oneHour
		outcome.Refused = &Refusal{scope.Tenant, HourOf(expired), "entries up to then have expired"}
	}
	matcher, d := newMatcher(r.History, scope.Tenant), newDifference()
	hour, wanted := policy.Instant(-1), false
	flush := func() error {
		if !wanted {
			return nil
		}
		return d.emit(&scope, hour, emit)
	}
	err = r.Ledger.Entries(ctx, scope.Tenant, span, func(e *Entry) error {
		if next := HourOf(e.At); next != hour {
			if err := flush(); err != nil {
				return err
			}
			hour, wanted = next, next >= span.Start && scope.has(next)
			d.beginHour()
		}
		// Outside the scope, an entry matters only for which of its repeats counts.
		if !wanted && !e.Repeated {
			return nil
		}
		d.subtractRecorded(e)
		if d.isLaterCopy(e) {
			return nil
		}
		if e.Voided || scope.Voiding != nil && scope.Voiding(e) {
			return nil
		}
		charges, err := matcher.charges(e)
		if err != nil && wanted {
			wanted, outcome.Refused = false, &Refusal{scope.Tenant, hour, fmt.Sprintf("the %s %s %v", e.Kind, e.ID, err)}
		}
		if e.Kind == Adjustment && wanted && len(charges) > 0 && charges[0].Units != 0 &&
			!(e.Repeated && slices.ContainsFunc(outcome.Corrections, func(c Correction) bool { return c.ID == e.Reference })) {
			outcome.Corrections = append(outcome.Corrections, Correction{charges[0].AccountWindow, e.Reference, e.At, charges[0].Units})
		}
		d.addMatched(e, charges)
		return nil
	})
	if err == nil {
		err = flush()
	}
	outcome.Unmoved = matcher.unmoved
	return outcome, err
}

// NewEntry returns a restatement of an hour that has no charges yet. As it is, it only has the periods from
// then on rated again.
func (s *Scope) NewEntry(hour policy.Instant, region string) *ledgerv1.Entry {
	return &ledgerv1.Entry{
		TimeUs: int64(hour), Tenant: s.Tenant, Region: region,
		Body: &ledgerv1.Entry_Adjustment{Adjustment: &ledgerv1.Adjustment{Actor: s.Actor, Reason: s.Reason, Restates: true}},
	}
}
