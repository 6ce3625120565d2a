// Package amounts works out what a change would do to the bills and to credit, before it is made.
package amounts

import (
	"context"

	"quotaledger/billing"
)

// Unknown begins the warning of a write whose amounts could not be worked out.
const Unknown = "the amounts cannot be shown"

// Of returns the effects of the change that add makes. It passes each warning to warn.
func Of(ctx context.Context, biller *billing.Biller, warn func(format string, args ...any), add func(*billing.Change) error) ([]billing.Effect, []billing.CreditEffect, error) {
	change, err := biller.NewChange(ctx)
	if err == nil {
		err = add(change)
	}
	if err != nil {
		return nil, nil, err
	}
	for _, refusal := range change.Refusals {
		warn("a restatement is refused, so this usage stays under its old terms: %v", refusal)
	}
	effects, err := change.Effects(ctx)
	for _, warning := range change.Warnings {
		warn("%s", warning)
	}
	if err != nil {
		return nil, nil, err
	}
	credits, err := change.Credits(ctx)
	return effects, credits, err
}
