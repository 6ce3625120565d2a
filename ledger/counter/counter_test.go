package counter_test

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var lifetime = policy.Window{End: policy.Forever}

func quota(tenant string, limit, need int64) counter.Claim {
	return counter.Claim{
		Kind: counter.Quota, Need: need, Terms: policy.Terms{Quota: limit},
		AccountWindow: ledger.AccountWindow{Account: ledger.Account{Tenant: tenant, Limit: "daily"}, Window: lifetime},
	}
}

func rate(kind counter.Kind, tenant string, limit int64, period time.Duration) counter.Claim {
	c := counter.Claim{Kind: kind, Need: 1, Max: limit, Burst: limit, Period: period}
	c.Account = ledger.Account{Tenant: tenant, Limit: "rps"}
	return c
}

func take(t testing.TB, s counter.Counters, claims ...counter.Claim) counter.Outcome {
	t.Helper()
	o, err := s.Take(t.Context(), counter.Take{Claims: claims, Slot: rand.Uint64()})
	check(t, err)
	return o
}

func allowed(t testing.TB, s counter.Counters, tries int, claims ...counter.Claim) (n int) {
	t.Helper()
	for range tries {
		if take(t, s, claims...).Allowed {
			n++
		}
	}
	return n
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// The rules are stated on Memory, where the clock can be set. TestMemoryEqualsLua carries them to Redis.
func newMemory() (*counter.Memory, func(time.Duration)) {
	now := future
	return counter.NewMemory(func() policy.Instant { return now }, rand.Uint64), func(d time.Duration) { now = now.Add(d) }
}

func TestADenialTakesNothing(t *testing.T) {
	m, _ := newMemory()
	app := func(name string) counter.Claim {
		c := quota("acme", 5, 1)
		c.Subject = name
		return c
	}
	want(t, "app A", allowed(t, m, 8, quota("acme", 10, 1), app("A")), 5)
	want(t, "app B", allowed(t, m, 5, quota("acme", 10, 1), app("B")), 5)
}

func TestRatesAcrossAMinutesEnd(t *testing.T) {
	for kind, total := range map[counter.Kind]int{counter.Bucket: 61, counter.Sliding: 60, counter.Fixed: 120} {
		m, wait := newMemory()
		c := rate(kind, "acme", 60, time.Minute)
		wait(59 * time.Second)
		first := allowed(t, m, 60, c)
		wait(time.Second)
		want(t, "allowed", first+allowed(t, m, 60, c), total)
	}
}

func TestRetryAfterIsTheFirstInstantThatFits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, kind := range []counter.Kind{counter.Bucket, counter.Sliding, counter.Fixed, counter.Slots} {
		m, wait := newMemory()
		c := rate(kind, "acme", 7, 10*time.Second)
		for range 500 {
			wait(time.Duration(random.IntN(900_000)) * time.Microsecond)
			c.Need = 1 + random.Int64N(4)
			if o := take(t, m, c); !o.Allowed {
				wait(o.Results[0].RetryAfter - time.Microsecond)
				want(t, "just before", take(t, m, c).Allowed, false)
				wait(time.Microsecond)
				want(t, "on time", take(t, m, c).Allowed, true)
			}
		}
	}
}

func TestASlidingWindowNeverPassesItsMaxInAnySpan(t *testing.T) {
	m, wait := newMemory()
	random := rand.New(rand.NewPCG(1, 2))
	var times []policy.Instant
	for range 5000 {
		wait(time.Duration(random.IntN(300)) * time.Millisecond)
		if o := take(t, m, rate(counter.Sliding, "acme", 20, 10*time.Second)); o.Allowed {
			if times = append(times, o.Now); len(times) > 20 && o.Now.Sub(times[len(times)-21]) < 10*time.Second {
				t.Fatalf("21 units within 10 s at %s", o.Now)
			}
		}
	}
	if most := int(times[len(times)-1].Sub(times[0]) / time.Second * 2); len(times) < most*9/10 {
		t.Errorf("admitted %d of a possible %d", len(times), most)
	}
}

func TestModes(t *testing.T) {
	with := func(mode counter.Mode, name string, limit int64) counter.Claim {
		c := quota("acme", limit, 1)
		c.Mode, c.Limit = mode, name
		return c
	}
	m, _ := newMemory()
	claims := []counter.Claim{with(counter.Shadow, "shadow", 1), with(counter.Force, "soft", 1), with(counter.Enforce, "hard", 3)}
	want(t, "allowed", allowed(t, m, 5, claims...), 3)
	for i, used := range []int64{1, 3, 3} {
		want(t, claims[i].Limit, take(t, m, claims...).Results[i].Used, used)
	}
	want(t, "until both are spent", allowed(t, m, 9, with(counter.Either, "a", 2), with(counter.Either, "b", 4)), 4)
}

func TestLeasesShrinkToNothingNearTheCap(t *testing.T) {
	m, _ := newMemory()
	c := quota("acme", 6401, 1)
	c.Wish = 1000
	want(t, "the first grant", take(t, m, c).Results[0].Taken, 101)
	for r := take(t, m, c).Results[0]; r.Remaining > 0; r = take(t, m, c).Results[0] {
		if r.Remaining < 60 {
			want(t, "a grant near the cap", r.Taken, 1)
		}
	}
}

func TestATicketSettlesOnceAndIsRefundedOnlyInItsEpoch(t *testing.T) {
	m, _ := newMemory()
	c, look := quota("acme", 1000, 400), quota("acme", 1000, 0)
	epoch := take(t, m, c).Results[0].Epoch
	want(t, "more reservations", allowed(t, m, 9, c), 1)
	settle := func(ticket string) bool {
		first, err := m.Settle(t.Context(), counter.Settlement{Ticket: ticket, Changes: []counter.Change{{Claim: c, Units: -300, Epoch: epoch}}})
		check(t, err)
		return first
	}
	want(t, "first", settle("a"), true)
	want(t, "again", settle("a"), false)
	want(t, "used", take(t, m, look).Results[0].Used, 500)

	read, err := m.Read(t.Context(), []ledger.AccountWindow{c.AccountWindow})
	check(t, err)
	_, err = m.Repair(t.Context(), []counter.Repair{{Kind: counter.Seal, Read: read[0]}})
	check(t, err)
	settle("b")
	want(t, "used after a seal", take(t, m, look).Results[0].Used, 500)
}

func TestUsageAboveAnEstimateCountsAtOnceAfterASealAndOnlyOnce(t *testing.T) {
	m, wait := newMemory()
	c := quota("acme", 1000, 100)
	epoch := take(t, m, c).Results[0].Epoch
	repair := func(kind counter.RepairKind, total int64) {
		wait(time.Second)
		read, err := m.Read(t.Context(), []ledger.AccountWindow{c.AccountWindow})
		check(t, err)
		_, err = m.Repair(t.Context(), []counter.Repair{{Kind: kind, Read: read[0], Total: total}})
		check(t, err)
	}
	usedAfter := func(ticket string, units int64) int64 {
		_, err := m.Settle(t.Context(), counter.Settlement{Ticket: ticket, Journaled: future + 1, Changes: []counter.Change{{Claim: c, Units: units, Epoch: epoch}}})
		check(t, err)
		return take(t, m, quota("acme", 1000, 0)).Results[0].Used
	}
	repair(counter.Seal, 0)
	want(t, "after a seal", usedAfter("a", 800), 900)
	repair(counter.Raise, 950)
	want(t, "after a raise that overtook it", usedAfter("b", 50), 950)
}

func TestSlotsReturnWhenFreedOrExpired(t *testing.T) {
	m, wait := newMemory()
	c := rate(counter.Slots, "acme", 2, time.Minute)
	_, err := m.Take(t.Context(), counter.Take{Claims: []counter.Claim{c}, Slot: 7})
	check(t, err)
	want(t, "at first", allowed(t, m, 3, c), 1)
	for range 2 {
		check(t, m.GiveBack(t.Context(), []counter.Change{{Claim: c, Slot: 7}}))
	}
	want(t, "after one was freed twice", allowed(t, m, 3, c), 1)
	wait(time.Minute)
	want(t, "after the hold", allowed(t, m, 3, c), 2)
}

func TestAKeyPaysOncePerAccountAndWindow(t *testing.T) {
	m, wait := newMemory()
	keyed := func(c counter.Claim) counter.Outcome {
		o, err := m.Take(t.Context(), counter.Take{Claims: []counter.Claim{c}, Key: "k"})
		check(t, err)
		return o
	}
	c := quota("acme", 1, 1)
	keyed(c)
	if o := keyed(c); !o.Allowed || !o.Repeat || o.Results[0].Used != 1 {
		t.Errorf("the repeat got %+v", o)
	}
	other := c
	other.Window.Start++
	want(t, "a repeat in another window", keyed(other).Repeat, false)
	wait(counter.KeyLife + time.Second)
	want(t, "allowed once forgotten", keyed(c).Allowed, false)
}

func TestBorrowingIsAssumedRepaidUntilKnown(t *testing.T) {
	m, _ := newMemory()
	c := quota("acme", 100, 0)
	c.Terms.BorrowMax, c.Terms.Repay = 10, true
	want(t, "assumed", take(t, m, c).Results[0].Cap, 100)
	read, err := m.Read(t.Context(), []ledger.AccountWindow{c.AccountWindow})
	check(t, err)
	_, err = m.Repair(t.Context(), []counter.Repair{{Kind: counter.Raise, Read: read[0], Granted: 5, Repaid: 3, RepaidKnown: true}})
	check(t, err)
	want(t, "known", take(t, m, c).Results[0].Cap, c.Terms.Cap(5, 3))
}

func TestMalformedTakesAreRefused(t *testing.T) {
	m, _ := newMemory()
	for name, claims := range map[string][]counter.Claim{
		"two tenants":       {quota("a", 1, 1), quota("b", 1, 1)},
		"one account twice": {quota("a", 1, 1), quota("a", 1, 1)},
		"no period":         {rate(counter.Bucket, "a", 1, 0)},
		"too much":          {quota("a", 1, 1<<62)},
		"too many":          make([]counter.Claim, counter.MaxClaims+1),
	} {
		if _, err := m.Take(t.Context(), counter.Take{Claims: claims}); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestSettledTicketsNeitherCrowdOutAccountsNorKeepSlots(t *testing.T) {
	m, pass := newMemory()
	m.UseBound(4)
	slots := rate(counter.Slots, "acme", 1, time.Hour)
	settle := func(slot uint64) error {
		o, err := m.Take(t.Context(), counter.Take{Claims: []counter.Claim{slots}, Slot: slot})
		check(t, err)
		want(t, "the slot was free", o.Allowed, true)
		_, err = m.Settle(t.Context(), counter.Settlement{Ticket: strconv.FormatUint(slot, 10), Changes: []counter.Change{{Claim: slots, Slot: slot}}})
		return err
	}
	for slot := range uint64(10) {
		want(t, "no room for the ticket", errors.Is(settle(slot), counter.ErrFull), slot >= 4)
	}
	want(t, "a new account", allowed(t, m, 1, rate(counter.Bucket, "globex", 1, time.Second)), 1)
	pass(counter.Linger + time.Second)
	check(t, settle(10))
}

func TestIdempotencyKeysStayWithinAMemorysBound(t *testing.T) {
	m, _ := newMemory()
	m.UseBound(4)
	for i := range 6 {
		_, err := m.Take(t.Context(), counter.Take{Claims: []counter.Claim{quota("acme", 100, 1)}, Key: strconv.Itoa(i)})
		want(t, "refused beside one account and three keys", errors.Is(err, counter.ErrFull), i >= 3)
	}
}
