package tables

import (
	"context"

	"quotaledger/policy"
)

// UsageCorrection is an adjustment of what one account used.
type UsageCorrection struct {
	At                    policy.Instant
	Limit, Subject, Meter string
	// Version is the release that says whether the meter is money.
	Version uint32
	Units   int64
}

// UsageCorrections visits a tenant's corrections in a span in the order of their times, and of those with one id the earliest.
// The next visit overwrites the correction.
func (t Tables) UsageCorrections(ctx context.Context, tenant string, span policy.Window, visit func(*UsageCorrection) error) error {
	// Only the charge has the subject. Naming the hours keeps the others from being read.
	first := `(SELECT time, stream, seq, usage FROM adjustment_entries WHERE tenant = $1 ORDER BY time, stream, seq LIMIT 1 BY id) WHERE usage != 0 AND ` + during(span)
	var c UsageCorrection
	return t.db.Each(ctx, "read a tenant's usage corrections", `
		SELECT toUnixTimestamp64Micro(time), limit_name, subject, meter, policy_version, units FROM entry_charges
		WHERE tenant = $1 AND kind = 'adjustment' AND `+during(span)+`
			AND toStartOfHour(time) GLOBAL IN (SELECT toStartOfHour(time) FROM `+first+`)
			AND (stream, seq) GLOBAL IN (SELECT stream, seq FROM `+first+`)
		ORDER BY time, stream, seq LIMIT 1 BY stream, seq`,
		[]any{tenant}, []any{(*int64)(&c.At), &c.Limit, &c.Subject, &c.Meter, &c.Version, &c.Units}, func() error { return visit(&c) })
}
