package rebalance_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/share"
	"quotaledger/policy"
	"quotaledger/reconcile/rebalance"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

type memoryLog []*ledgerv1.ShareRecord

func (l *memoryLog) Append(_ context.Context, records ...*ledgerv1.ShareRecord) error {
	*l = append(*l, records...)
	return nil
}

func (l *memoryLog) Read(_ context.Context, from int64) ([]*ledgerv1.ShareRecord, bool, error) {
	return (*l)[from:], false, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFloorAboveTheOpeningShareIsKeptWhileTheRegionHasCalls(t *testing.T) {
	ctx, now := t.Context(), policy.InstantOf(time.Date(2026, time.March, 10, 12, 0, 0, 0, time.UTC))
	clock := func() policy.Instant { return now }
	p, err := policy.Parse("p.yaml", []byte("plans: {p: {}}\nregions: {us: {weight: 9}, eu: {weight: 1}}"))
	must(t, err)
	history := policy.NewHistory(policy.PrivateKey{})
	must(t, history.AddRelease(policy.Release{Version: 1, Policy: p}))
	us, eu := counter.NewMemory(clock, rand.Uint64), counter.NewMemory(clock, rand.Uint64)
	for _, region := range []*counter.Memory{us, eu} {
		markers, err := region.BeginProof(ctx, "token")
		must(t, err)
		_, err = region.FinishProof(ctx, markers)
		must(t, err)
	}
	var log memoryLog
	r := rebalance.New(rebalance.Config{
		Regions: map[string]rebalance.Counters{"us": us, "eu": eu}, History: history, Shares: &log, Now: clock, Log: slog.New(slog.DiscardHandler),
	})
	const limit, floor = 9000, 3000
	claim := counter.Claim{
		Kind: counter.Bucket, Split: true, Share: p.Regions.Share("eu"), Max: limit, Burst: limit, Period: time.Minute,
		AccountWindow: ledger.AccountWindow{Account: ledger.Account{Tenant: "acme", Limit: "rpm"}},
	}
	for second := range 150 {
		now = now.Add(time.Second)
		if second < 100 {
			seen, err := eu.Take(ctx, counter.Take{Claims: []counter.Claim{claim}, Look: true})
			must(t, err)
			has := seen.Results[0].Cap
			if second > 2 && has < floor {
				t.Fatalf("after %d s, eu has %d", second, has)
			}
			must(t, eu.Report(ctx, []counter.Demand{{
				Claim: claim, Floor: floor, Second: now.Time().Unix() - 1, Asked: 1, Whole: limit, Share: policy.ShareOf(has, limit),
			}}))
		}
		must(t, r.Pass(ctx))
	}
	var reasons []string
	for _, record := range log {
		reasons = append(reasons, record.GetDivision().GetReason())
	}
	if want := []string{share.Demand, share.Return}; !slices.Equal(reasons, want) {
		t.Errorf("the moves were %v, want %v", reasons, want)
	}
}
