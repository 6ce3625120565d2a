package main

import (
	"strings"
	"testing"

	"quotaledger/internal/output"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestUsageShowsTheCapLast(t *testing.T) {
	const cent, released = 10_000_000, "tenant,plan,limit_name,subject,meter,window_start,window_end,quota,used,remaining,included,borrowed,overage,excess"
	toppedUp := &quotaledgerv1.QuotaUsage{
		Quota: 310 * cent, Limit: 360 * cent, Used: 240 * cent, Remaining: 120 * cent, Included: 240 * cent, Currency: new("USD"), LimitAmount: new("3.60"),
	}
	open := &quotaledgerv1.QuotaUsage{Quota: 5, Limit: policy.Unbounded, Remaining: policy.Unbounded}
	for _, c := range []struct {
		quota       *quotaledgerv1.QuotaUsage
		format      output.Format
		header, end string
	}{
		{toppedUp, output.CSV, released + ",credit,currency,limit\n", ",3.10,2.40,1.20,2.40,0.00,0.00,0.00,0.00,USD,3.60"},
		{open, output.CSV, released + ",limit\n", ",0,4503599627370496"},
		{open, output.Table, "", "unlimited"},
	} {
		var out strings.Builder
		err := printUsage(&out, c.format, &quotaledgerv1.UsageResponse{Limits: []*quotaledgerv1.QuotaUsage{c.quota}})
		if got := strings.TrimSpace(out.String()); err != nil || !strings.HasPrefix(got, c.header) || !strings.HasSuffix(got, c.end) {
			t.Errorf("got %q and %v, want %q at the start and %q at the end", got, err, c.header, c.end)
		}
	}
}
