package counter

import (
	"context"
	"strconv"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Until a repair has told a counter what its window repays, a take uses the first of these that it has:
//
//  1. The account's debt, in a key of its own. Each bucket also notes up to which start of a window its
//     debts are complete, so a missing key means that nothing is owed.
//  2. What the previous window's counter has lent, while that counter lingers.
//  3. The most that the terms could lend.
//
// Neither of the first two is written by a take, so both hold whichever release's enforcers borrowed.
const (
	// DebtLife is how long after a window's start its debt is believed. The key is kept twice as long, and
	// the bucket's note is not, so no jump of the clock can expire a debt and leave the note.
	DebtLife = 35 * 24 * time.Hour
	// PreviousFor is how long after a window's start the previous counter is read. It is well inside
	// Linger, so a counter that is missing then was never used.
	PreviousFor = Linger / 2

	debtLetter = "d"
	debtsName  = "#debts"
)

// Previous is the window before a claim's, with bounds on all the terms that it had.
type Previous struct {
	Window policy.Window
	// Quota is the least of their quotas.
	Quota int64
	// BorrowMax is the most that any of them lends against the next window.
	BorrowMax int64
}

// lent is at least what the window has borrowed, given its counter and what it repays itself.
func (p *Previous) lent(s *State, repaid int64) int64 {
	return min(p.BorrowMax, max(0, s.Used()-policy.Terms{Quota: p.Quota}.Allowance(s.Granted, repaid)))
}

// ofDebt returns the key of an account's debt. There is one for all its windows, since only the latest matters.
func (k *keyspace) ofDebt(a *ledger.Account) string { return k.ofAccount(debtLetter, a) }

// DebtsThrough returns the latest start of a window up to which every bucket has all debts, or 0.
func (r *Redis) DebtsThrough(ctx context.Context) (policy.Instant, error) {
	return r.PutDebts(ctx, 0, 0, nil)
}

// PutDebts stores the debts of the windows that start after one instant and no later than another, at
// most one for each account. It leaves alone a bucket whose debts are no longer complete up to the
// first, or already are up to the second. It returns DebtsThrough as it then stands.
func (r *Redis) PutDebts(ctx context.Context, after, through policy.Instant, debts []ledger.Debt) (policy.Instant, error) {
	var keys, args [Buckets][]string
	for i := range debts {
		d, bucket := &debts[i], BucketOf(debts[i].Tenant)
		keys[bucket] = append(keys[bucket], r.keys.ofDebt(&d.Account))
		args[bucket] = append(args[bucket], string(appendNumbers(strconv.AppendInt(nil, int64(d.WindowStart), 10), d.Units)))
	}
	b := newBatch(r.scripts.debts, func(int) ([]string, []string) {
		return nil, []string{strconv.FormatInt(int64(after), 10), strconv.FormatInt(int64(through), 10)}
	})
	for bucket := range Buckets {
		// A bucket's debts go in one script with its note, so that no flush or failover can part them.
		b.add(bucket, r.group(bucket), append([]string{r.keys.buckets[bucket] + debtsName}, keys[bucket]...),
			append([]string{strconv.Itoa(len(keys[bucket]))}, args[bucket]...)...)
	}
	least := policy.Forever
	if err := r.runBatch(ctx, b, func(_ int, reply *reply) { least = min(least, policy.Instant(next[int64](reply))) }); err != nil {
		return 0, err
	}
	return least, nil
}
