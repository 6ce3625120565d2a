package policy_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"quotaledger/policy"
)

func TestSharesNeverSumPastALimitAndKeepWholeUnits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		var regions policy.Regions
		for i := range 1 + random.IntN(64) {
			regions = append(regions, policy.Region{Name: fmt.Sprint(i), Weight: 1 + random.Int64N(3)})
		}
		limit := 1 + random.Int64N(1<<random.IntN(41))
		var sum int64
		for _, r := range regions {
			sum += regions.Share(r.Name).Of(limit)
		}
		if sum > limit || sum < limit-int64(len(regions)) {
			t.Fatalf("%v split %d into %d", regions, limit, sum)
		}
		if units := random.Int64N(limit + 1); policy.ShareOf(units, limit).Of(limit) != units {
			t.Fatalf("%d of %d came back as %d", units, limit, policy.ShareOf(units, limit).Of(limit))
		}
	}
}

func TestAWindowKeepsTheSplitThatItOpenedOn(t *testing.T) {
	history := policy.NewHistory(policy.PrivateKey{})
	for i, regions := range []string{"", "regions: [us, eu]", "regions: {eu: {weight: 3}, ap: {weight: 1}}"} {
		p, err := policy.Parse("p.yaml", []byte("plans: {p: {}}\n"+regions))
		if err == nil {
			err = history.AddRelease(policy.Release{Version: uint32(i + 1), Effective: policy.Instant(100 * i), Policy: p})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for at, want := range map[policy.Instant]string{99: "[{us 1}]", 100: "[{us 1} {eu 1}]", 200: "[{eu 3} {ap 1}]"} {
		if got := fmt.Sprint(history.Opening(at)); got != want {
			t.Errorf("at %d: got %s, want %s", at, got, want)
		}
	}
}

func TestAddingARegionMovesHomesOnlyToIt(t *testing.T) {
	three := policy.Regions{{Name: "us"}, {Name: "eu"}, {Name: "ap"}}
	homes := map[string]int{}
	for i := range 3000 {
		before, after := three[:2].Home("", "", fmt.Sprint(i)), three.Home("", "", fmt.Sprint(i))
		if homes[after]++; after != before && after != "ap" {
			t.Fatalf("subject %d moved from %s to %s", i, before, after)
		}
	}
	if min(homes["us"], homes["eu"], homes["ap"]) < 900 {
		t.Errorf("the homes are uneven: %v", homes)
	}
}
