package billing

import (
	"fmt"
	"slices"
	"sort"

	"quotaledger/policy"
)

// addCorrections puts the span under r's release, for those of the tenants whose plan it has. If r is for all
// tenants, a last correction covers those that are not yet known.
func (c *Change) addCorrections(r Restatement, tenants []string) ([]policy.PriceCorrection, error) {
	release := c.history.Release(r.Release)
	if release == nil {
		return nil, invalid("release", "there is no release %d; `policy log` lists them", r.Release)
	}
	var earlier []policy.PriceCorrection
	for _, tenant := range tenants {
		earlier = append(earlier, c.history.Corrections(tenant)...)
	}
	correction := policy.PriceCorrection{Span: r.Span, Version: r.Release, Reason: r.Reason, Made: c.biller.now()}
	if r.Span.End == 0 {
		correction.Span.End = c.correctionEnd(release, r.Span.Start, correction.Made, earlier)
	}
	c.history = c.history.Clone()
	var corrections []policy.PriceCorrection
	for _, correction.Tenant = range tenants {
		c.warnOfReplaced(correction)
		if err := c.history.AddCorrection(correction); err != nil {
			return nil, err
		}
		if c.governs(correction) {
			corrections = append(corrections, correction)
		}
	}
	if len(corrections) == 0 {
		return nil, invalid("release", "release %d governs nothing from %s to %s: it must have been live, and have the plan that the tenant was on",
			r.Release, correction.Span.Start, correction.Span.End)
	}
	if correction.Tenant = ""; r.Tenant == "" {
		return append(corrections, correction), c.history.AddCorrection(correction)
	}
	return corrections, nil
}

// correctionEnd returns where an open span ends. A release that was replaced after the span's start governs until then,
// so that an undoing leaves later releases alone. One in force needs to reach only its own start, and past earlier corrections.
func (c *Change) correctionEnd(release *policy.Release, start, now policy.Instant, earlier []policy.PriceCorrection) policy.Instant {
	end := now
	if c.history.At(now) == release {
		end = release.Effective
		for _, correction := range earlier {
			end = max(end, correction.Span.End)
		}
	} else if replaced := start + policy.Instant(sort.Search(int(now-start), func(n int) bool {
		return c.history.At(start+policy.Instant(n)).Version > release.Version
	})); replaced > start {
		end = replaced
	}
	if end <= start {
		return now
	}
	return min(end, now)
}

// warnOfReplaced names the latest earlier correction that a new one overlaps, if it has another release.
func (c *Change) warnOfReplaced(next policy.PriceCorrection) {
	for _, earlier := range slices.Backward(c.history.Corrections(next.Tenant)) {
		if earlier.Span.Start >= next.Span.End || earlier.Span.End <= next.Span.Start {
			continue
		}
		warning := fmt.Sprintf("this replaces the correction to release %d from %s, where they overlap: %q", earlier.Version, earlier.Span.Start, earlier.Reason)
		if earlier.Version != next.Version && len(c.Warnings) < maxRefusals && !slices.Contains(c.Warnings, warning) {
			c.Warnings = append(c.Warnings, warning)
		}
		return
	}
}

// isLatest reports whether a correction only repeats the last one of its tenant.
func (b *Biller) isLatest(next policy.PriceCorrection) bool {
	earlier := b.config.History.Corrections(next.Tenant)
	return len(earlier) > 0 && earlier[len(earlier)-1].Span == next.Span && earlier[len(earlier)-1].Version == next.Version
}

// governs reports whether a correction in the history applies to any of the plans that its tenant had.
func (c *Change) governs(correction policy.PriceCorrection) bool {
	times := []policy.Instant{correction.Span.Start, correction.Span.End - 1}
	for _, r := range c.history.Records(correction.Tenant) {
		times = append(times, r.At)
	}
	return slices.ContainsFunc(times, func(at policy.Instant) bool {
		return correction.Span.Contains(at) && c.history.Basis(correction.Tenant, at).Version == correction.Version
	})
}
