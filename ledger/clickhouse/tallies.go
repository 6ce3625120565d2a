package clickhouse

import (
	"context"
	"encoding/binary"
	"math/big"
	"slices"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

var tallyColumns = slices.Concat(chargeColumns, []column[chargeRow]{
	field("fold_day", func(r *chargeRow) time.Time { return r.foldDay().Time() }),
	field("name", func(r *chargeRow) string { return r.GetTally().GetName() }),
	field("owner", (*chargeRow).owner),
	field("first_seq", (*chargeRow).firstSeq),
	field("precedence", (*chargeRow).precedence),
	field("epoch", (*chargeRow).GetEpoch),
	field("spent", func(r *chargeRow) int64 { return r.GetTally().GetSpent() }),
	field("refunded", func(r *chargeRow) int64 { return r.GetTally().GetRefunded() }),
	list("priced_quantities", (*chargeRow).GetPriced, (*ledgerv1.PricedUsage).GetTallyQuantity),
})

func (r *chargeRow) owner() string {
	if r.named() {
		return ""
	}
	return r.entry.GetStream()
}

func (r *chargeRow) firstSeq() uint64 {
	if r.named() {
		return 0
	}
	return r.GetTally().GetFirstSeq()
}

// foldDay is the day within which the tally's rows replace each other. A running tally lasts for one
// day. A key or an id may come again on any day of the window. A settlement has its ticket's day,
// and withoutRepeats deals with one that has tickets of several days.
func (r *chargeRow) foldDay() policy.Day {
	if r.cancels != nil {
		return *r.cancels
	}
	if !r.named() || r.settles() {
		return policy.Day(r.GetDay())
	}
	return policy.DayOf(micros(r.GetWindowEndUs()))
}

// precedence is highest for the row of a tally that counts: the latest of a running one, and the
// earliest by time, stream and sequence number of a named one.
func (r *chargeRow) precedence() *big.Int {
	if !r.named() {
		return new(big.Int).SetUint64(r.entry.GetSeq())
	}
	var order [32]byte
	binary.BigEndian.PutUint64(order[:8], uint64(r.entry.GetTimeUs())) //nolint:gosec // CheckEntry refuses a negative time.
	copy(order[8:24], r.entry.GetStream())
	binary.BigEndian.PutUint64(order[24:], r.entry.GetSeq())
	for i := range order {
		order[i] = ^order[i]
	}
	return new(big.Int).SetBytes(order[:])
}

// latestTallies keeps each running tally's latest charge, and every named one.
func latestTallies(charges []chargeRow) []chargeRow {
	type runningTally struct {
		of       ledger.AccountWindow
		stream   string
		firstSeq uint64
	}
	tallies := make([]chargeRow, 0, len(charges))
	places := make(map[runningTally]int, len(charges)/2)
	for _, c := range charges {
		if c.named() {
			tallies = append(tallies, c)
			continue
		}
		id := runningTally{ledger.AccountWindowOf(c.Charge), c.entry.GetStream(), c.firstSeq()}
		if place, seen := places[id]; !seen {
			places[id] = len(tallies)
			tallies = append(tallies, c)
		} else if c.entry.GetSeq() >= tallies[place].entry.GetSeq() {
			tallies[place] = c
		}
	}
	return tallies
}

// insertTallies stores tallies with the given columns. stamp is the earliest of their `inserted_at`.
func (s *Store) insertTallies(ctx context.Context, columns []column[chargeRow], tallies []chargeRow, stamp time.Time) error {
	tallies, err := s.withoutRepeats(ctx, tallies)
	if err != nil {
		return err
	}
	if err := insertColumns(ctx, s, "tallies", columns, tallies); err != nil {
		return err
	}
	// Today is left unmarked, since no day is folded until foldDelay after it. Both clocks must call it today.
	today := max(policy.DayOf(time.Now().UTC()), policy.DayOf(stamp.UTC()))
	var past []int32
	for i := range tallies {
		if day := tallies[i].foldDay(); day < today {
			past = append(past, int32(day))
		}
	}
	if len(past) == 0 {
		return nil
	}
	// The fold that the mark starts must find these tallies, so their receipt cannot wait for the rest of the batch.
	if err := s.db().WriteReceipt(ctx, stamp); err != nil {
		return err
	}
	slices.Sort(past)
	return s.touchDays(ctx, slices.Compact(past))
}
