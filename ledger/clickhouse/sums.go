package clickhouse

import (
	"context"
	"maps"
	"math/bits"
	"slices"
	"time"

	"quotaledger/internal/credit"
	"quotaledger/internal/sums"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// sumBounds are the bounds of a RunningSums.
type sumBounds struct {
	// fewRows is the most rows of an account that are read in full each time.
	fewRows uint64
	// bytes bounds the memory of all sums together.
	bytes int
	// longestInsert is the longest that a row can take to appear after its stamp: a recorder gives up a write by then.
	longestInsert time.Duration
	// recheckEvery is how often an account's read goes back by longestInsert. That finds the slow inserts of the
	// first release's recorders, which write no receipts.
	recheckEvery time.Duration
}

var defaultSumBounds = sumBounds{fewRows: 256, bytes: 256 << 20, longestInsert: 2 * time.Minute, recheckEvery: time.Minute}

const (
	// loadsPerRead bounds the accounts whose sums one call begins, so that a process that has just started stays prompt.
	loadsPerRead = 256
	// unusedFor is how long the sums of an account that nobody asks for are kept.
	unusedFor = time.Hour
	// sumLife is when sums are read afresh, which frees what they hold of the days that have been folded since.
	sumLife = 24 * time.Hour
	// tooLargeFor is how long an account whose sums outgrew the memory, or could not be read, is read in full.
	tooLargeFor = 10 * time.Minute
	// busyBytes is the memory of a busyAccount without its sums.
	busyBytes = 256
)

// RunningSums is a Store for repairs. Its Totals and Recorded give the Store's answers, but it keeps the sums of
// accounts with many tallies in memory, and reads only their new rows. An account is read in full the first two
// times, and whenever its sums cannot follow a row or do not fit in 256 MB. It is safe for concurrent use.
type RunningSums struct {
	*Store
	bounds sumBounds
	// lock holds a value while a call uses the fields below.
	lock chan struct{}
	// busy is keyed by an account's window, or by the account with no window for the sums of its whole life.
	busy     map[ledger.AccountWindow]*busyAccount
	bytes    int
	bookmark chsql.Bookmark
	// swept is the cursor at which unused accounts were last dropped.
	swept policy.Instant
}

// busyAccount is an account with more than fewRows. Its instants are cursors, and so on ClickHouse's clock.
type busyAccount struct {
	// sums is nil while the account is read in full.
	sums *sums.Account
	// rows is how many the last full read summed.
	rows uint64
	// bytes is its part of RunningSums.bytes.
	bytes int
	// since is where its next read begins. Its next recheck begins at certain, and the last was at rechecked.
	since, certain, rechecked policy.Instant
	// used is when it was last asked for, or 0 until the next sweep, and loaded when its sums were begun.
	used, loaded policy.Instant
	// notBefore is the earliest that sums are begun again.
	notBefore policy.Instant
}

// NewRunningSums does no I/O.
func NewRunningSums(s *Store) *RunningSums {
	return &RunningSums{Store: s, bounds: defaultSumBounds, lock: make(chan struct{}, 1), busy: map[ledger.AccountWindow]*busyAccount{}}
}

// Totals is Store.Totals.
func (r *RunningSums) Totals(ctx context.Context, region string, counters []CounterEpoch) ([]Total, error) {
	totals, keys := make([]Total, len(counters)), make([]ledger.AccountWindow, len(counters))
	for i, c := range counters {
		keys[i] = c.AccountWindow
	}
	err := r.read(ctx, keys, func(i int, of *sums.Account) {
		for part, sum := range of.Parts {
			if part.Window != counters[i].Window {
				continue
			}
			if totals[i].Granted += sum.Granted; region == Everywhere || part.Region == region {
				totals[i].Written += sum.Written
				for _, e := range sum.Epochs {
					totals[i].Add(counters[i], e.Epoch, e.Used)
				}
			}
		}
	}, func(places []int) ([]uint64, error) {
		found, rows, err := r.totals(ctx, region, pick(counters, places))
		for n := range found {
			totals[places[n]] = found[n]
		}
		return rows, err
	})
	if err != nil {
		return nil, err
	}
	return totals, nil
}

// Recorded is Store.Recorded.
func (r *RunningSums) Recorded(ctx context.Context, region string, accounts []ledger.Account) ([]credit.Recorded, error) {
	days, keys := make([][]credit.Day, len(accounts)), make([]ledger.AccountWindow, len(accounts))
	for i, a := range accounts {
		keys[i].Account = a
	}
	err := r.read(ctx, keys, func(i int, of *sums.Account) { days[i] = daysOf(of, region) }, func(places []int) ([]uint64, error) {
		found, rows, err := r.usageByDay(ctx, region, pick(accounts, places))
		for n := range found {
			days[places[n]] = found[n]
		}
		return rows, err
	})
	if err != nil {
		return nil, err
	}
	return r.withRepayments(ctx, accounts, days)
}

func daysOf(account *sums.Account, region string) []credit.Day {
	days := map[sums.Part]credit.Day{}
	for part, sum := range account.Parts {
		if sum.Tallies == 0 {
			continue
		}
		here := part.Region == region
		part.Region = ""
		d := days[part]
		d.Window, d.Day, d.Terms = part.Window, part.Day, part.Terms
		d.Used, d.Approximate, d.Granted = d.Used+sum.Used, d.Approximate+sum.Approximate, d.Granted+sum.Granted
		if here {
			d.UsedHere += sum.Used
		}
		days[part] = d
	}
	return slices.Collect(maps.Values(days))
}

func pick[T any](all []T, places []int) []T {
	picked := make([]T, len(places))
	for n, i := range places {
		picked[n] = all[i]
	}
	return picked
}

// read calls summed for each key that has sums, once they are up to date. It gives the places of the others
// to inFull, which returns how many rows each has.
func (r *RunningSums) read(ctx context.Context, keys []ledger.AccountWindow, summed func(int, *sums.Account), inFull func([]int) ([]uint64, error)) error {
	var others []int
	served := make([]*busyAccount, len(keys))
	err := r.locked(ctx, func() error {
		wanted := map[ledger.AccountWindow]*busyAccount{}
		for i, key := range keys {
			// The sums of an account's whole life serve for each of its windows.
			if whole := (ledger.AccountWindow{Account: key.Account}); r.busy[whole] != nil && r.busy[whole].sums != nil {
				key = whole
			}
			if b := r.busy[key]; b != nil {
				wanted[key], served[i] = b, b
			}
		}
		if err := r.update(ctx, wanted); err != nil {
			return err
		}
		for i, b := range served {
			if b != nil && b.sums != nil {
				summed(i, b.sums)
			} else {
				others = append(others, i)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	rows, err := inFull(others)
	if err != nil {
		return err
	}
	return r.locked(ctx, func() error {
		for n, count := range rows {
			key := keys[others[n]]
			if b := r.busy[key]; b != nil {
				b.rows = count
			} else if count > r.bounds.fewRows && r.bytes+busyBytes <= r.bounds.bytes {
				r.busy[key] = &busyAccount{rows: count}
				r.measure(r.busy[key])
			}
		}
		return nil
	})
}

func (r *RunningSums) locked(ctx context.Context, do func() error) error {
	select {
	case r.lock <- struct{}{}:
		defer func() { <-r.lock }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// update brings the accounts' sums up to date, and begins those that are missing if there is room.
func (r *RunningSums) update(ctx context.Context, wanted map[ledger.AccountWindow]*busyAccount) error {
	if len(wanted) == 0 {
		return nil
	}
	defer func() {
		for _, b := range wanted {
			r.measure(b)
		}
	}()
	complete, err := r.CompleteUpTo(ctx)
	if err != nil {
		return err
	}
	now, err := r.advance(ctx)
	if err != nil {
		return err
	}
	// The watermark may pass a slow insert before its receipt is written, so no cursor passes the watermark.
	certain := now.Add(-r.bounds.longestInsert)
	since := max(certain, min(now, complete.Add(-time.Duration(chsql.PollOverlap))))
	for _, b := range wanted {
		if b.used = now; now.Sub(b.loaded).Abs() > sumLife {
			b.sums = nil
		}
	}
	r.sweep(now)
	if err := r.addNew(ctx, wanted, now, since, certain); err != nil {
		return err
	}
	return r.begin(ctx, wanted, now, since, certain)
}

// advance takes every account's cursors back behind the rows that have appeared there, and returns the cursor of now.
func (r *RunningSums) advance(ctx context.Context) (policy.Instant, error) {
	since, next, err := r.db().Resume(ctx, r.bookmark, chsql.PollOverlap)
	if err != nil {
		return 0, err
	}
	if back := policy.Instant(min(since, next.Cursor)); back < policy.Instant(r.bookmark.Cursor) {
		for _, b := range r.busy {
			b.since, b.certain = min(b.since, back), min(b.certain, back)
			if back == 0 { // The database was restored or emptied.
				b.sums = nil
				r.measure(b)
			}
		}
	}
	r.bookmark = next
	return policy.Instant(next.Cursor), nil
}

// addNew gives the accounts that have sums their new rows.
func (r *RunningSums) addNew(ctx context.Context, wanted map[ledger.AccountWindow]*busyAccount, now, since, certain policy.Instant) error {
	rechecks := func(b *busyAccount) bool { return now.Sub(b.rechecked).Abs() >= r.bounds.recheckEvery }
	// Accounts share a query only if their cursors are of like age, so that a quiet one does not have a busy one's rows read again.
	byAge := map[int]map[ledger.AccountWindow]policy.Instant{}
	for key, b := range wanted {
		if b.sums == nil {
			continue
		}
		from := b.since
		if rechecks(b) {
			from = b.certain
		}
		age := bits.Len64(uint64(max(0, now.Sub(from)/(8*time.Second)))) / 2
		if byAge[age] == nil {
			byAge[age] = map[ledger.AccountWindow]policy.Instant{}
		}
		byAge[age][key] = from
	}
	for _, cursors := range byAge {
		err := r.newRows(ctx, cursors, func(key ledger.AccountWindow, from *sums.Source, rows []sums.Row, all bool) {
			if b := wanted[key]; b.sums != nil && (!all || !b.sums.Add(from, rows)) {
				b.sums = nil
			}
		})
		if err != nil {
			return err
		}
		for key := range cursors {
			b := wanted[key]
			if b.since = since; b.sums != nil && rechecks(b) {
				b.certain, b.rechecked = certain, now
				b.sums.Age(certain)
			}
			r.fit(b, now)
		}
	}
	return nil
}

// begin reads the sums of the accounts that lack them.
func (r *RunningSums) begin(ctx context.Context, wanted map[ledger.AccountWindow]*busyAccount, now, since, certain policy.Instant) error {
	begun, room := map[ledger.AccountWindow]*sums.Account{}, r.bounds.bytes-r.bytes
	for key, b := range wanted {
		waits := now < b.notBefore && b.notBefore <= now.Add(tooLargeFor)
		if least := int(b.rows) * sums.NameBytes; b.sums == nil && !waits && least <= room && len(begun) < loadsPerRead { //nolint:gosec // Rows are far below 2^58.
			begun[key], room = sums.NewAccount(), room-least
		}
	}
	whole, err := r.loadSums(ctx, begun, certain)
	for key, account := range begun {
		b := wanted[key]
		// The server may have refused a read so large, and that must not stop the next repair too.
		if err != nil || !whole[key] {
			b.notBefore = now.Add(tooLargeFor)
			continue
		}
		b.sums, b.loaded, b.since, b.certain, b.rechecked = account, now, since, certain, now
		r.fit(b, now)
	}
	return err
}

// fit drops an account's sums if they have taken the memory past its bound.
func (r *RunningSums) fit(b *busyAccount, now policy.Instant) {
	if r.measure(b); r.bytes > r.bounds.bytes {
		b.sums, b.notBefore = nil, now.Add(tooLargeFor)
		r.measure(b)
	}
}

func (r *RunningSums) measure(b *busyAccount) {
	r.bytes -= b.bytes
	if b.bytes = busyBytes; b.sums != nil {
		b.bytes += b.sums.Bytes()
	}
	r.bytes += b.bytes
}

// sweep drops the accounts that nobody has asked for lately.
func (r *RunningSums) sweep(now policy.Instant) {
	if now.Sub(r.swept).Abs() < time.Minute {
		return
	}
	r.swept = now
	for key, b := range r.busy {
		if b.used == 0 {
			b.used = now
		} else if now.Sub(b.used).Abs() > unusedFor {
			r.bytes -= b.bytes
			delete(r.busy, key)
		}
	}
}
