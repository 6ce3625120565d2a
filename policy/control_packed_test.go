package policy

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"testing"
)

func TestPackedControlsEqualThoseThatWereNeverPacked(t *testing.T) {
	for seed := range uint64(20) {
		random, h := rand.New(rand.NewPCG(seed, 0)), NewHistory(PrivateKey{})
		for i := range int(seed%2) * (maxWords - 3) {
			h.words.appendWord(nil, fmt.Sprint(i))
		}
		text := func(of int) string { return []string{"", "é"}[random.IntN(2)] + fmt.Sprint(random.IntN(of)) }
		plain := &controls{byID: map[controlID]int{}, accounts: map[grantAccount]*accountControls{}}
		for range 2 * maxPacked {
			c := Control{
				Kind: []ControlKind{Override, Reset}[random.IntN(2)], Tenant: "acme", ID: text(30), Limit: text(2), Subject: text(2), Counts: text(9),
				Units: random.Int64N(UnboundedMoney), Currency: text(9), At: 1 + Instant(random.IntN(99)), Expires: []Instant{100, Forever}[random.IntN(2)],
				Actor: text(9), Reason: text(9),
			}
			if random.IntN(3) == 0 {
				c.Ended, c.EndedBy, c.EndReason = 1+Instant(random.IntN(99)), text(9), text(9)
			}
			if random.IntN(200) == 0 {
				c.Kind, c.Match = Block, []Attribute{{"ip", text(9)}}
			}
			before := h.controlled.Load()
			if err := h.AddControl(c); err != nil {
				t.Fatal(err)
			}
			if changed := plain.add(c); changed != (h.controlled.Load() > before) || !reflect.DeepEqual(h.Controls("acme"), plain.list) {
				t.Fatalf("seed %d, after %+v:\n got %+v\nwant %+v", seed, c, h.Controls("acme"), plain.list)
			}
		}
	}
}

func TestATenantWithAnOverrideTakesLittleMemoryOnceItsCachesAreDropped(t *testing.T) {
	const tenants, at = maxCached + 30_000, Instant(1_800_000_000_000_000)
	p, err := Parse("policy.yaml", []byte("plans: {pro: {limits: {daily: {quota: 100/day}}}}"))
	h := NewHistory(PrivateKey{})
	if err != nil || h.AddRelease(Release{Version: 1, Policy: p}) != nil {
		t.Fatal(err)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, counts := heap(), p.Plan("pro").limits.find("daily").counts
	for i := range tenants {
		name := fmt.Sprintf("%036d", i)
		override := Control{Kind: Override, Tenant: name, ID: name[10:], Limit: "daily", Counts: counts, Units: int64(i % 100), At: at, Expires: Forever, Actor: "support"}
		if h.AddRecord(TenantRecord{Tenant: name, At: at, Plan: "pro"}) != nil || h.AddControl(override) != nil {
			t.Fatal("cannot add", name)
		}
	}
	if each := (heap() - before) / tenants; each > 320 {
		t.Errorf("a tenant takes %d bytes", each)
	}
	for i := range tenants + 100 {
		if a, _ := h.Account(fmt.Sprintf("%036d", i%tenants), "daily", "", at); a.Ceiling != (Ceiling{int64(i % tenants % 100), true}) {
			t.Fatalf("tenant %d has the ceiling %v", i, a.Ceiling)
		}
	}
	views, unpacked := 0, 0
	for t := range h.tenants.all {
		if t.view.Load() != nil {
			views++
		}
		if h.controls.get(t.name).unpacked.Load() != nil {
			unpacked++
		}
	}
	if views != maxCached || unpacked != maxCached/3 {
		t.Errorf("%d views and %d tenants' controls are cached", views, unpacked)
	}
}
