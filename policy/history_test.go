package policy_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"quotaledger/policy"
)

// Whatever changes, a quota's windows follow each other without gap or overlap, and an open
// window never moves: a change cannot hand out a second quota, or lose the usage of the first.
func TestWindowsTileTimeThroughAnyChanges(t *testing.T) {
	const text = `
plans:
  hour: {limits: {q: {quota: 1/hour}}}
  day: {limits: {q: {quota: 1/day}}}
  week: {limits: {q: {quota: 1/week}}}
  month: {limits: {q: {quota: 1/month}}}
tenants: {acme: {plan: week}}`
	zones := []string{"", "UTC", "Pacific/Kiritimati", "Etc/GMT+12", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"}
	plans := []string{"", "", "hour", "day", "week", "month"}
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		h := historyOf(t, text)
		now := instant(t, "2026-01-01")
		open, _ := h.Quota("acme", "q", now)
		period := h.Period("acme", now)
		for range 120 {
			// A record dated at a window's very start would rightly reshape that window.
			at := open.Window.Start + 1 + policy.Instant(random.Int64N(int64(open.Window.End-open.Window.Start-1)))
			if at > now && random.IntN(5) == 0 {
				record := policy.TenantRecord{
					Tenant: "acme", At: at, Plan: plans[random.IntN(len(plans))], Timezone: zones[random.IntN(len(zones))], BillingDay: random.IntN(32),
				}
				if err := h.AddRecord(record); err != nil {
					t.Fatal(err)
				}
			}
			if still, _ := h.Quota("acme", "q", open.Window.End-1); still.Window != open.Window {
				t.Fatalf("seed %d: the open window %s became %s", seed, window(open.Window), window(still.Window))
			}
			now = open.Window.End
			if open, _ = h.Quota("acme", "q", now); open.Window.Start != now || open.Window.End <= now {
				t.Fatalf("seed %d: the window after %s is %s", seed, now, window(open.Window))
			}
			for period.End <= now {
				next := h.Period("acme", period.End)
				if next.Start != period.End || next.FirstDay != period.EndDay {
					t.Fatalf("seed %d: period %+v follows %+v", seed, next, period)
				}
				period = next
			}
			if open.Day < period.FirstDay || open.Day >= period.EndDay {
				t.Fatalf("seed %d: day %s is outside its period %+v", seed, open.Day, period)
			}
		}
	}
}

// A policy of one limit has no index, so many such policies are the model of an indexed one.
func TestTheIndexFindsWhatEachLimitAloneWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var lines []string
	var alone []*policy.History
	for i := range 150 {
		var conditions []string
		for _, key := range []string{"app", "a", "b"} {
			if random.IntN(2) == 0 {
				conditions = append(conditions, key+": "+pick("x", "xy", "[x, y]", "x*", `"*y"`, "[x*, xy, xy*]", "{not: x}", "{present: true}", "{present: false}"))
			}
		}
		lines = append(lines, fmt.Sprintf("  l%d: {rate: 1/s, match: {%s}, per: [%s]}\n", i, strings.Join(conditions, ", "), pick("", "", "a", "app")))
		alone = append(alone, historyOf(t, "shared:\n"+lines[i]))
	}
	indexed := historyOf(t, "shared:\n"+strings.Join(lines, ""))
	for range 200 {
		value := func() string { return pick("", "x", "y", "xy", "z") }
		req := policy.Request{App: value(), Attributes: map[string]string{"a": value(), "b": value()}}
		names := func(histories ...*policy.History) (names []string) {
			for _, h := range histories {
				var m policy.Match
				if err := h.Match(&req, 0, &m); err != nil {
					t.Fatal(err)
				}
				for _, a := range m.Limits {
					names = append(names, a.Limit.Name)
				}
			}
			return names
		}
		if got, want := names(indexed), names(alone...); !slices.Equal(got, want) {
			t.Fatalf("%+v matches %v, want %v", req, got, want)
		}
	}
}

func TestAReleaseAppearsWithItsTenantsAtOnce(t *testing.T) {
	text := func(version uint32) string {
		return fmt.Sprintf("plans: {v%d: {limits: {q: {quota: 1/day}}}}\ntenants: {acme: {plan: v%[1]d}}", version)
	}
	h := historyOf(t, text(1))
	const last = 50
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for m := (policy.Match{}); m.Version < last; {
				if err := h.Match(&policy.Request{Tenant: "acme"}, 1000, &m); err != nil || m.Plan != fmt.Sprint("v", m.Version) {
					t.Errorf("release %d gave plan %q and error %v", m.Version, m.Plan, err)
					return
				}
			}
		})
	}
	for version := uint32(2); version <= last; version++ {
		if err := h.AddRelease(policy.Release{Version: version, Effective: policy.Instant(version), Policy: parse(t, text(version))}); err != nil {
			t.Fatal(err)
		}
	}
	readers.Wait()
	if h.AddRelease(*h.Latest()) == nil {
		t.Error("the same version was added twice")
	}
}

func TestPrivateValuesNeedAKey(t *testing.T) {
	h := policy.NewHistory(policy.PrivateKey{})
	if err := h.AddRelease(policy.Release{Version: 1, Policy: parse(t, everything(t))}); err != nil {
		t.Fatal(err)
	}
	var m policy.Match
	req := policy.Request{Attributes: map[string]string{"phone": "555"}}
	if err := h.Match(&req, 0, &m); !errors.Is(err, policy.ErrNoPrivateKey) {
		t.Errorf("without a key: %v", err)
	}
	// Stored subjects hold this hash, so it may never change: HMAC-SHA256 of the name, a zero byte and the value.
	const want = "k1:1f260e856a343163cd0b6fc824ae4f81"
	if got, _ := testKey.Hash("phone", "555"); got != want {
		t.Errorf("the hash is %s, want %s", got, want)
	}
	req.Attributes["phone"], req.Hashed = want, true
	if err := h.Match(&req, 0, &m); err != nil || m.Attributes[0].Value != want {
		t.Errorf("a value from the log became %v, with error %v", m.Attributes, err)
	}
}

// largePolicy has limits for that many endpoints, and one tenant in a hundred with a limit of its own.
func largePolicy(limits, tenants int) string {
	var text strings.Builder
	text.WriteString("endpoints:\n")
	for i := range limits {
		fmt.Fprintf(&text, "  e%d: {route: \"GET /v1/e%[1]d/{id}\"}\n", i)
	}
	text.WriteString("plans:\n  pro:\n    limits:\n      rps: {rate: 200/second}\n      daily: {quota: 50000/day}\n")
	for i := range limits {
		fmt.Fprintf(&text, "      l%d: {rate: 20/second, match: {endpoint: e%[1]d}, per: [app]}\n", i)
	}
	text.WriteString("tenants:\n")
	for i := range tenants {
		if i%100 == 99 {
			fmt.Fprintf(&text, "  t%d: {plan: pro, limits: {rps: {rate: 900/second}}}\n", i)
		} else {
			fmt.Fprintf(&text, "  t%d: {plan: pro, timezone: Europe/Paris}\n", i)
		}
	}
	return text.String()
}

var sizes = []struct{ limits, tenants int }{{5, 100}, {500, 20_000}, {5000, 200_000}}

func BenchmarkParse(b *testing.B) {
	for _, size := range sizes {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			text := largePolicy(size.limits, size.tenants)
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				historyOf(b, text).Latest().Policy.Lint()
			}
		})
	}
}

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkMemory reports what a History keeps for a tenant, for one that has called, and for each limit of a release.
func BenchmarkMemory(b *testing.B) {
	const tenants, limits = 1_000_000, 5000
	for b.Loop() {
		empty := heapInUse()
		h := historyOf(b, largePolicy(limits, 100))
		released := heapInUse()
		for i := range tenants {
			if err := h.AddRecord(policy.TenantRecord{Tenant: fmt.Sprint("tenant-", i), At: 1, Plan: "pro"}); err != nil {
				b.Fatal(err)
			}
		}
		recorded := heapInUse()
		for i := range tenants {
			h.Quota(fmt.Sprint("tenant-", i), "daily", 2)
		}
		b.ReportMetric((released-empty)/limits, "B/limit")
		b.ReportMetric((recorded-released)/tenants, "B/tenant")
		b.ReportMetric((heapInUse()-released)/tenants, "B/active-tenant")
		runtime.KeepAlive(h)
	}
}

func BenchmarkMatch(b *testing.B) {
	for _, size := range sizes {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			h, now := historyOf(b, largePolicy(size.limits, size.tenants)), policy.InstantOf(time.Now())
			req := policy.Request{Tenant: "t7", App: "billing", Method: "GET", Path: "/v1/e3/42", Attributes: map[string]string{"user": "u1"}}
			var m policy.Match
			b.ReportAllocs()
			for b.Loop() {
				if err := h.Match(&req, now, &m); err != nil || len(m.Limits) != 3 {
					b.Fatal(err, m.Limits)
				}
			}
		})
	}
}
