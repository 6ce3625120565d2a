package counter_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/share"
	"quotaledger/policy"
	"quotaledger/reconcile"
	"quotaledger/test/storetest"
)

// store is everything that Redis and Memory both do.
type store interface {
	counter.Counters
	TakeEach(context.Context, []counter.Take) []counter.Answer
	reconcile.Counters
	share.Counters
	PutDebts(ctx context.Context, after, through policy.Instant, debts []ledger.Debt) (policy.Instant, error)
	Registry(ctx context.Context) (counter.Registry, error)
	ReadPositions(ctx context.Context, accounts []ledger.Account) ([]counter.StoredPosition, error)
	PositionsRestoredIn(ctx context.Context, buckets counter.BucketSet) error
}

// twins plays one random history on Redis and on Memory, under one virtual clock.
type twins struct {
	*testing.T
	*rand.Rand
	redis  *counter.Redis
	memory *counter.Memory
	now    policy.Instant
	step   uint64
	// grants, reads and begun are earlier answers, which later steps use when they are stale.
	grants []counter.Change
	reads  []counter.State
	begun  *counter.Markers
	split  []counter.Claim
	// history has the lasting grants.
	history *policy.History
	// heard is when each account was last recalled.
	heard map[counter.Ref]policy.Instant
}

// TestMemoryEqualsLua is what lets the simulator stand Memory in for Redis.
func TestMemoryEqualsLua(t *testing.T) {
	seeds, url := uint64(4), stoppedMiniredis(t)
	if storetest.Real() {
		seeds, url = 20, storetest.Redis(t).URL
	}
	r := open(t, url)
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &twins{T: t, Rand: rand.New(rand.NewPCG(seed, 1)), redis: r, now: future, heard: map[counter.Ref]policy.Instant{}, history: creditHistory(t, "{quota: 20/minute, borrow: {max: 5}, overage: {max: 9}}")}
			epoch := func() uint64 { return w.step * 0x9e3779b97f4a7c15 }
			r.UseTestClock(epoch)
			w.memory = counter.NewMemory(func() policy.Instant { return w.now }, epoch)
			w.flush()
			w.both("assume", func(s store) (any, error) { return nil, counter.Assume(t.Context(), s) })
			steps := []func(){w.take, w.take, w.take, w.take, w.takeUsual, w.takeUsual, w.take, w.takeEach, w.giveBack, w.settle, w.repair, w.repair, w.due, w.wait, w.wait, w.rarely, w.put, w.put, w.inherit, w.drawCredit, w.drawCredit, w.spendMoney, w.lease, w.lease}
			for w.step = 1; w.step <= 460; w.step++ {
				pick(w, steps...)()
				w.recalls()
			}
		})
	}
}

// stoppedMiniredis is the embedded server with a clock that stands still, so that it reports expiry exactly.
func stoppedMiniredis(t *testing.T) string {
	t.Helper()
	m := miniredis.RunT(t)
	m.SetTime(future.Add(-time.Hour).Time())
	m.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		if command == "INFO" {
			peer.WriteBulk("role:master\r\nmaster_replid:" + strings.Repeat("a", 40) + "\r\n")
		}
		return command == "INFO"
	})
	return "redis://" + m.Addr()
}

// future is late enough that no key expires by the server's own clock.
var future = policy.InstantOf(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC))

func pick[T any](w *twins, from ...T) T { return from[w.IntN(len(from))] }

func (w *twins) both(what any, do func(store) (any, error)) any {
	w.Helper()
	got, err := do(w.redis)
	check(w.T, err)
	want, err := do(w.memory)
	check(w.T, err)
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		w.Fatalf("step %d, %+v (-memory +redis):\n%s", w.step, what, diff)
	}
	return got
}

func (w *twins) flush() {
	w.memory.Flush()
	check(w.T, w.redis.Client().FlushAll(w.Context()).Err())
	w.setClock()
}

func (w *twins) setClock() {
	check(w.T, w.redis.Client().Set(w.Context(), counter.ClockKey, int64(w.now), 0).Err())
}

// expireTimeOnRedis6 is PEXPIRETIME. It tries again if the millisecond changed between its readings.
const expireTimeOnRedis6 = `
local function millis()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
while true do
  local now, left = millis(), redis.call('PTTL', KEYS[1])
  if millis() == now then
    return left < 0 and left or now + left
  end
end`

// wait also expires keys as the server would, so that a wrong expiry shows as a wrong answer.
func (w *twins) wait() {
	w.now = w.now.Add(time.Duration(w.Int64N(int64(pick(w, time.Millisecond, time.Second, time.Second, 5*time.Second, 3*time.Minute)))))
	w.setClock()
	for _, key := range w.redis.Client().Keys(w.Context(), "ql:*").Val() {
		at, err := w.redis.Client().Do(w.Context(), "PEXPIRETIME", key).Int64()
		if err != nil && strings.Contains(err.Error(), "unknown command") {
			at, err = w.redis.Client().Eval(w.Context(), expireTimeOnRedis6, []string{key}).Int64()
		}
		check(w.T, err)
		if at > 0 && at < int64(w.now)/1000 {
			check(w.T, w.redis.Client().Del(w.Context(), key).Err())
		}
	}
}

func (w *twins) account(tenant string) ledger.AccountWindow {
	start := w.now - w.now%policy.Instant(10*time.Minute/time.Microsecond)
	return ledger.AccountWindow{
		Account: ledger.Account{Tenant: tenant, Limit: "l", Subject: pick(w, "", "", "a b}"), Shadow: w.IntN(10) == 0},
		Window:  pick(w, policy.Window{Start: start, End: start.Add(10 * time.Minute)}, policy.Window{End: policy.Forever}),
	}
}

func (w *twins) tenant() string { return pick(w, "acme", "acme", "", "{é} 1:") }

func (w *twins) newTake() counter.Take {
	take := counter.Take{Look: w.IntN(8) == 0, Key: pick(w, "", "", "", "k"), Slot: pick(w, w.Uint64(), w.Uint64(), 7), SealEvery: pick(w, 2*time.Second, time.Minute)}
	tenant, scale := w.tenant(), pick[int64](w, 1, 1, 1, 1, 1, 1, 50, 1e9)
	for _, kind := range w.Perm(5)[:1+w.IntN(3)] {
		c := counter.Claim{
			Kind: counter.Kind(kind), Mode: pick(w, counter.Enforce, counter.Enforce, counter.Enforce, counter.Force, counter.Shadow, counter.Either),
			AccountWindow: w.account(tenant), Need: (w.Int64N(12) - 2) * scale, Wish: pick[int64](w, 0, 3, 1e12), Lasting: w.IntN(3) > 0,
		}
		switch c.Kind {
		case counter.Quota:
			c.Terms = policy.Terms{Quota: w.Int64N(200) * scale, BorrowMax: w.Int64N(20), Repay: w.IntN(2) == 0, OverageMax: pick(w, 0, 0, 0, 9, policy.Unbounded)}
			c.Ceiling = pick(w, policy.Ceiling{}, policy.Ceiling{}, policy.Ceiling{Units: w.Int64N(100) * scale, Set: true})
			c.Owed, c.OwedAt = pick[int64](w, 0, 0, 30), pick(w, future, w.now)
		case counter.Slots:
			c.Max, c.Period = w.Int64N(4), pick(w, time.Second, time.Minute)
		default:
			c.Max, c.Burst, c.Period = pick[int64](w, 0, 7, 7, 60, 1e6)*scale, pick[int64](w, 7, 60)*scale, pick(w, 7*time.Second, time.Hour)
			// A key's expiry follows from the numbers that last wrote it, so each set has its own.
			c.Limit = fmt.Sprint(c.Max, c.Period)
		}
		if c.Kind != counter.Quota {
			c.Window, c.Shadow = policy.Window{}, false
		}
		if c.Split = w.IntN(3) == 0; c.Split {
			c.Share, c.Limit = policy.Whole/3, "split "+c.Limit
			w.split = append(w.split, c)
		}
		take.Claims = append(take.Claims, c)
	}
	return take
}

func (w *twins) take() {
	take := w.newTake()
	for range 1 + w.IntN(2) {
		o := w.both(take, func(s store) (any, error) { return s.Take(w.Context(), take) }).(counter.Outcome)
		for i, r := range o.Results {
			if r.Taken > 0 {
				w.grants = append(w.grants, counter.Change{Claim: take.Claims[i], Units: r.Taken, Epoch: r.Epoch, At: o.Now, Slot: take.Slot})
			}
		}
	}
}

func (w *twins) takeEach() {
	takes := []counter.Take{w.newTake(), w.newTake(), w.newTake()}
	takes = append(takes, takes...)
	w.both(takes, func(s store) (any, error) { return s.TakeEach(w.Context(), takes), nil })
}

// takeUsual makes takes that only count, of several tenants at once, on accounts that are on either side of half their cap.
func (w *twins) takeUsual() {
	var takes []counter.Take
	need, limit, kind := 1+w.Int64N(4), pick[int64](w, 12, 60, 400), pick(w, counter.Bucket, counter.Sliding, counter.Fixed)
	for range 4 {
		tenant := w.tenant()
		claims := []counter.Claim{quota(tenant, limit, need), rate(kind, tenant, 12, 7*time.Second)}
		claims[0].AccountWindow, claims[1].Limit = w.account(tenant), "usual"
		takes = append(takes, counter.Take{Claims: claims[:pick(w, 1, 2, 2)]})
	}
	w.both(takes, func(s store) (any, error) { return s.TakeEach(w.Context(), takes), nil })
}

func (w *twins) changes() (changes []counter.Change) {
	for range min(len(w.grants), 3) {
		change := pick(w, w.grants[max(0, len(w.grants)-8):]...)
		change.Units = w.Int64N(change.Units + 1)
		changes = append(changes, change)
	}
	return changes
}

// look shows what changes did.
func (w *twins) look(changes []counter.Change) {
	for _, change := range changes {
		take := counter.Take{Claims: []counter.Claim{change.Claim}, Look: true}
		w.both(changes, func(s store) (any, error) { return s.Take(w.Context(), take) })
	}
}

func (w *twins) giveBack() {
	changes := w.changes()
	w.both(changes, func(s store) (any, error) { return nil, s.GiveBack(w.Context(), changes) })
	w.look(changes)
}

func (w *twins) settle() {
	settlement := counter.Settlement{Ticket: fmt.Sprint(w.IntN(12)), Tenant: "acme", Until: w.now.Add(time.Minute), Journaled: pick(w, 0, w.now, w.now.Add(-time.Second)), Changes: w.changes()}
	for i := range settlement.Changes {
		settlement.Changes[i].Units *= pick[int64](w, -1, 1)
	}
	w.both(settlement, func(s store) (any, error) { return s.Settle(w.Context(), settlement) })
	w.look(settlement.Changes)
}

func (w *twins) repair() {
	accounts := []ledger.AccountWindow{w.account(w.tenant()), w.account(w.tenant())}
	w.reads = append(w.reads, w.both(accounts, func(s store) (any, error) { return s.Read(w.Context(), accounts) }).([]counter.State)...)
	var repairs []counter.Repair
	for _, read := range w.reads[max(0, len(w.reads)-5):] {
		repairs = append(repairs, counter.Repair{
			Kind: counter.RepairKind(w.IntN(4)), Read: read, Total: w.Int64N(100) - 5, Granted: pick[int64](w, 0, 15),
			Repaid: w.Int64N(30) - 5, RepaidKnown: w.IntN(3) > 0, Watermark: w.now - 5, Token: pick(w, "", "one", "two"),
			Written: pick(w, 0, read.Written, w.Int64N(60)-30), WrittenKnown: w.IntN(8) > 0,
		})
	}
	w.both(repairs, func(s store) (any, error) { return s.Repair(w.Context(), repairs) })
}

// lease asks for leases that last, of accounts with room for them, and now and then takes much of that room.
func (w *twins) lease() {
	c := counter.Claim{Kind: pick(w, counter.Quota, counter.Quota, counter.Bucket, counter.Sliding, counter.Fixed), AccountWindow: w.account(w.tenant()), Wish: 4, Lasting: true}
	if c.Terms.Quota = 2000; c.Kind != counter.Quota {
		c.Limit, c.Window, c.Shadow, c.Max, c.Burst, c.Period = "roomy", policy.Window{}, false, 2000, 2000, time.Minute
	}
	for _, c.Need = range []int64{1, pick[int64](w, 1, 1, 1, 300, 1200, 5000)} {
		take := counter.Take{Claims: []counter.Claim{c}, SealEvery: pick(w, 3*time.Second, time.Minute)}
		o := w.both(take, func(s store) (any, error) { return s.Take(w.Context(), take) }).(counter.Outcome)
		w.grants = append(w.grants, counter.Change{Claim: c, Units: pick[int64](w, 5, 1500), Epoch: o.Results[0].Epoch, At: o.Now})
	}
}

// recalls compares the recalls that are new. How long the two keep telling of old ones may differ.
func (w *twins) recalls() {
	heard := w.both("recalls", func(s store) (any, error) {
		pulse, err := s.Renew(w.Context(), counter.Renewal{Recalls: true})
		fresh := map[counter.Ref]bool{}
		if pulse.Recalls != nil {
			for _, recall := range pulse.Recalls.Accounts {
				if at, known := w.heard[recall]; !known || w.now.Sub(at) >= 5*time.Second {
					fresh[recall] = true
				}
			}
		}
		return fresh, err
	})
	for recall := range heard.(map[counter.Ref]bool) {
		w.heard[recall] = w.now
	}
}

// put moves the shares of recent claims, at versions that are often out of date, and takes under them.
func (w *twins) put() {
	if len(w.split) == 0 {
		return
	}
	claim, version := pick(w, w.split[max(0, len(w.split)-3):]...), int64(w.step/20)+w.Int64N(3)
	share := func() policy.Share {
		return pick(w, 0, policy.Whole/3, policy.Share(w.Int64N(int64(policy.Whole))), policy.Whole)
	}
	if w.IntN(12) == 0 {
		w.both(version, func(s store) (any, error) { return nil, s.Restored(w.Context(), version) })
	}
	for range 2 {
		puts := []counter.Put{{Claim: claim, Version: version, Share: share(), Opening: w.IntN(4) == 0, Lowest: share(), Fresh: w.Int64N(9)}}
		w.both(puts, func(s store) (any, error) { return s.Put(w.Context(), puts, w.now) })
		take := counter.Take{Claims: []counter.Claim{claim}, Slot: w.Uint64()}
		w.both(take, func(s store) (any, error) { return s.Take(w.Context(), take) })
	}
}

// inherit borrows in one short window and takes in the next, with debts that are missing, current or stale.
func (w *twins) inherit() {
	length := pick[policy.Instant](w, 10e6, 10e6, 60e6, 7_000_001)
	start := w.now - w.now%length
	today, terms := w.account(w.tenant()), policy.Terms{Quota: 20, BorrowMax: 5, Repay: true, OverageMax: 10}
	today.Limit, today.Window = "borrows", policy.Window{Start: start, End: start + length}
	yesterday := ledger.AccountWindow{Account: today.Account, Window: policy.Window{Start: start - length, End: start}}
	borrow := counter.Take{Claims: []counter.Claim{{AccountWindow: yesterday, Terms: terms, Mode: counter.Force, Need: w.Int64N(28)}}}
	w.both(borrow, func(s store) (any, error) { return s.Take(w.Context(), borrow) })
	if w.IntN(3) == 0 {
		read := w.both(yesterday, func(s store) (any, error) { return s.Read(w.Context(), []ledger.AccountWindow{yesterday}) }).([]counter.State)
		repairs := []counter.Repair{{Read: read[0], Granted: w.Int64N(3), Repaid: w.Int64N(5), RepaidKnown: true}}
		w.both(repairs, func(s store) (any, error) { return s.Repair(w.Context(), repairs) })
	}
	if w.IntN(2) == 0 {
		starts := []policy.Instant{start - length, start - length, start, start + length}
		after, through := pick(w, 0, 0, start-length), pick(w, starts...)
		debts := []ledger.Debt{{Account: today.Account, WindowStart: pick(w, starts...), Units: w.Int64N(8) - 2}}
		w.both(debts, func(s store) (any, error) { return s.PutDebts(w.Context(), after, through, debts) })
	}
	c := counter.Claim{AccountWindow: today, Terms: terms, Need: 28 + w.Int64N(9), Owed: w.Int64N(2), OwedAt: w.now, Split: w.IntN(5) == 0, Share: policy.Whole}
	c.Previous = pick(w, nil, &counter.Previous{Window: yesterday.Window, Quota: 20, BorrowMax: 5}, &counter.Previous{Window: yesterday.Window, Quota: 18, BorrowMax: 9})
	takes := []counter.Take{w.newTake(), {Claims: []counter.Claim{c}, Look: w.IntN(2) == 0}}
	w.both(takes, func(s store) (any, error) { return s.TakeEach(w.Context(), takes), nil })
}

// drawCredit takes across the ends of windows and the starts and expiries of grants, also as an enforcer that lags.
func (w *twins) drawCredit() {
	lagging, subject := w.history.Clone(), pick(w, "", "split")
	if w.IntN(3) == 0 {
		g := grant(fmt.Sprint(w.step), 1+w.Int64N(40), w.now, pick(w, policy.Forever, w.now.Add(time.Second), w.now.Add(20*time.Second)))
		g.Subject = subject
		check(w.T, w.history.AddGrant(g))
		w.both("restored", func(s store) (any, error) { return nil, s.PositionsRestoredIn(w.Context(), counter.AllBuckets()) })
	}
	for _, h := range []*policy.History{w.history, lagging} {
		c := claimAt(h, pick(w, w.now, w.now, w.now.Add(-time.Second)), w.Int64N(30))
		c.Subject, c.Credit = subject, h.Credit(c.Tenant, c.Limit, subject, max(c.Window.Start, c.Terms.Since))
		c.Ceiling = pick(w, policy.Ceiling{}, policy.Ceiling{Units: w.Int64N(80), Set: true})
		if c.Wish, c.Split = 3, subject != ""; c.Split {
			c.Share = policy.Whole / 2
			w.split = append(w.split, c)
		}
		take := counter.Take{Claims: []counter.Claim{c}, Balances: true}
		o := w.both(c.AccountWindow, func(s store) (any, error) { return s.Take(w.Context(), take) }).(counter.Outcome)
		w.grants = append(w.grants, counter.Change{Claim: c, Units: max(0, o.Results[0].Taken), Epoch: o.Results[0].Epoch, At: o.Now})
		read := w.both(c.AccountWindow, func(s store) (any, error) { return s.Read(w.Context(), []ledger.AccountWindow{c.AccountWindow}) }).([]counter.State)
		if w.IntN(4) == 0 {
			repairs := []counter.Repair{{Read: read[0], Written: w.Int64N(9) - 4, WrittenKnown: w.IntN(8) > 0}}
			w.both(repairs, func(s store) (any, error) { return s.Repair(w.Context(), repairs) })
		}
		w.both(c.AccountWindow, func(s store) (any, error) { return s.ReadPositions(w.Context(), []ledger.Account{c.Account}) })
	}
}

// spendMoney brings a counter past 2^53 to within a few units of its cap, and takes there.
func (w *twins) spendMoney() {
	c := quota("acme", 1e17+w.Int64N(1e12), 0)
	c.Limit, c.Terms.OverageMax = "spend", pick(w, 0, 3e16+7, policy.UnboundedMoney)
	read := w.both(c, func(s store) (any, error) { return s.Read(w.Context(), []ledger.AccountWindow{c.AccountWindow}) }).([]counter.State)
	granted := pick(w, 0, 2e16+1, -5e15-3)
	total := c.Terms.Quota + int64(granted) + c.Terms.OverageMax%policy.UnboundedMoney - read[0].Live - w.Int64N(5)
	c.Ceiling = pick(w, policy.Ceiling{}, policy.Ceiling{Units: total + read[0].Live + w.Int64N(3), Set: true})
	repairs := []counter.Repair{{Kind: counter.RepairKind(w.IntN(3)), Read: read[0], Total: total, Granted: int64(granted), RepaidKnown: true, Written: pick[int64](w, 0, 0, 3, -1e16-1), WrittenKnown: true}}
	w.both(repairs, func(s store) (any, error) { return s.Repair(w.Context(), repairs) })
	for range 7 {
		c.Need, c.Mode = pick(w, 1, 2, policy.MaxMoneyAmount-1, -policy.MaxMoneyAmount), pick(w, counter.Enforce, counter.Force)
		take := counter.Take{Claims: []counter.Claim{c}}
		w.both(take, func(s store) (any, error) { return s.Take(w.Context(), take) })
	}
}

func (w *twins) due() {
	due := counter.Due{ActiveBefore: w.now - policy.Instant(w.IntN(2e6)), SealedBefore: w.now - policy.Instant(w.IntN(2e6)), Limit: pick(w, 3, 100)}
	type answer struct {
		States []counter.State
		Sealed int
	}
	seals := w.IntN(3) > 0
	states := w.both(due, func(s store) (_ any, err error) {
		var a answer
		if seals {
			due.Sealed = &a.Sealed
		}
		a.States, err = s.Due(w.Context(), due)
		return a, err
	}).(answer).States
	if w.reads = append(w.reads, states...); w.IntN(4) == 0 {
		w.takeUsual()
	}
	// Most of these true ups find their counter right, or are wrong in one way.
	var repairs []counter.Repair
	for _, s := range states {
		off := func() int64 { return pick[int64](w, 0, 0, 0, 0, 0, 0, 0, 0, 1, -1) }
		repairs = append(repairs, counter.Repair{
			Kind: counter.TrueUp, Read: s, Total: s.Base + off(), Granted: s.Granted + off(), Repaid: s.Repaid + off(), RepaidKnown: off() == 0,
			Written: s.Written + off(), WrittenKnown: off() == 0, Watermark: w.now - 5,
		})
	}
	w.both(repairs, func(s store) (any, error) { return s.Repair(w.Context(), repairs) })
	for _, read := range states {
		w.both(repairs, func(s store) (any, error) { return s.Read(w.Context(), []ledger.AccountWindow{read.AccountWindow}) })
	}
}

func (w *twins) rarely() {
	ctx, token := w.Context(), pick(w, "one", "two")
	switch n := w.IntN(16); {
	case n == 0:
		w.flush()
	case n < 5:
		w.begun = w.both("begin", func(s store) (any, error) { return s.BeginProof(ctx, token) }).(*counter.Markers)
	case n < 10 && w.begun != nil:
		w.both("finish", func(s store) (any, error) { return s.FinishProof(ctx, w.begun) })
	case n < 14:
		renewal := counter.Renewal{Enforcer: pick(w, "e 1", ""), Live: token, Unshipped: pick(w, nil, []string{"old"}), Shipped: pick(w, nil, nil, []string{token}), Recalls: true}
		w.both(renewal, func(s store) (any, error) {
			pulse, err := s.Renew(ctx, renewal)
			pulse.Recalls = nil // Each step compares those.
			return pulse, err
		})
		w.both("registry", func(s store) (any, error) { return s.Registry(ctx) })
	default:
		w.both("scan", func(s store) (any, error) {
			var names []string
			err := s.Scan(ctx, func(accounts []ledger.AccountWindow) error {
				for _, a := range accounts {
					names = append(names, a.String())
				}
				return nil
			})
			slices.Sort(names)
			return names, err
		})
	}
}
