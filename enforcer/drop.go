package enforcer

import (
	"context"
	"slices"

	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/clock"
)

// dropIfGone marks the checks that are not worth finishing, if their caller has gone.
func dropIfGone(ctx context.Context, calls []*call) {
	if !clock.CallerGone(ctx) {
		return
	}
	for _, c := range calls {
		if !c.mustBeRecorded() {
			c.dropped, c.again = true, false
		}
	}
}

// mustBeRecorded reports whether a check is finished even for a caller that has gone. Usage that has happened
// and refunds are facts. Once a counter knows the idempotency key, the caller's retry will be allowed
// and take nothing, so this check must keep its units.
func (c *call) mustBeRecorded() bool {
	return c.Options.Happened || c.keyKnown || slices.ContainsFunc(c.Parts, func(p claim.Part) bool { return p.Refund })
}

func (c *call) answerDropped() {
	a := c.answer
	*a = Answer{
		Reason: ReasonUnavailable, Detail: "the caller has gone, or its deadline has passed", Dropped: true,
		Limits: a.Limits[:0], Parts: a.Parts[:0],
	}
	if c.inParts {
		for range c.Parts {
			a.Parts = append(a.Parts, PartStatus{Reason: ReasonUnavailable, Limit: -1})
		}
	}
}
