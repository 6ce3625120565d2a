package tables

import (
	"context"

	"quotaledger/policy"
)

// InsertMoneyMeters stores a release's rows of the view `money_meters`.
func (t Tables) InsertMoneyMeters(ctx context.Context, r policy.Release) error {
	var rows [][]any
	seen := map[string]bool{}
	for _, l := range r.Policy.AllLimits() {
		if l.Currency != "" && !seen[l.Meter] {
			rows, seen[l.Meter] = append(rows, []any{r.Version, l.Meter, l.Currency}), true
		}
	}
	return t.db.Insert(ctx, "money_meter_records (policy_version, meter, currency)", rows)
}
