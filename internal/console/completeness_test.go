package console

import (
	"strings"
	"testing"
	"time"

	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

func TestTheNoticeSaysUpToWhenTheLedgerIsComplete(t *testing.T) {
	now := policy.InstantOf(time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC))
	trailing := func(region string, by time.Duration) clickhouse.RegionWatermark {
		return clickhouse.RegionWatermark{Region: region, Time: now.Add(-by)}
	}
	type watermarks = []clickhouse.RegionWatermark
	for name, c := range map[string]struct {
		watermarks watermarks
		want       string
	}{
		"busy":                {watermarks{trailing("eu", 2*time.Second)}, ""},
		"resting":             {watermarks{trailing("eu", 26*time.Second)}, ""},
		"one region is stuck": {watermarks{trailing("eu", time.Second), trailing("us", 5*time.Minute)}, "5 min behind.</b> It is complete up to 2026-03-10 11:55:00 UTC"},
		"a region has none":   {watermarks{trailing("eu", time.Second), {Region: "us"}}, "not known up to when"},
		"no recorder has run": {nil, "not known up to when"},
	} {
		var notice strings.Builder
		must(t, draw(&notice, "calls", "completeness", time.UTC, completenessOf(c.watermarks, now)))
		if got := notice.String(); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
