// Package sums keeps an account's usage as running sums, to which new rows of tallies are added. It does no I/O.
//
// The sums always equal those of ClickHouse's own rule, by which the row of a tally with the highest precedence
// counts. A row may come any number of times, in any order. Where the sums have kept too little of a tally to
// apply a row, they say so, and must be read afresh.
package sums

import (
	"bytes"
	"cmp"
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// ID is a 128-bit hash of what names a tally within its account.
type ID [2]uint64

func (a ID) compare(b ID) int {
	if a[0] != b[0] {
		return cmp.Compare(a[0], b[0])
	}
	return cmp.Compare(a[1], b[1])
}

// Precedence is a row's, with the highest byte first.
type Precedence [32]byte

func (p *Precedence) below(other *Precedence) bool { return bytes.Compare(p[:], other[:]) < 0 }

// Amounts are what tallies add up to. Approximate and Written are parts of Used.
type Amounts struct{ Used, Approximate, Granted, Written int64 }

// Part names the tallies that are summed together.
type Part struct {
	Window policy.Window
	Region string
	Day    policy.Day
	Terms  policy.Terms
}

// Sum is that of a part's tallies.
type Sum struct {
	Amounts
	// Tallies is 0 once every tally of the part has been replaced by a row of another part.
	Tallies int64
	// Epochs divides Used, and is sorted by epoch.
	Epochs []EpochSum
}

// EpochSum is the units that were charged with one epoch.
type EpochSum struct {
	Epoch         ledger.Epoch
	Used, Tallies int64
}

// Source is what some rows have in common.
type Source struct {
	Part
	Epoch   ledger.Epoch
	FoldDay policy.Day
	// Owner is the stream of a running tally, and empty for a named one.
	Owner string
}

// Row is one row of a tally.
type Row struct {
	ID         ID
	Precedence Precedence
	// Stamp is its `inserted_at`.
	Stamp    policy.Instant
	FirstSeq uint64
	Amounts
}

// Old stands for tallies of one source whose rows are not expected again.
type Old struct {
	Amounts
	Tallies int64
	// Folded says that they come from a daily total. Then nothing below is known.
	Folded bool
	// Names has the id of each named tally, and Lowest is the lowest of their precedences.
	Names  []ID
	Lowest Precedence
	// HighestFirstSeq is that of the running tallies.
	HighestFirstSeq uint64
}

// recentTally is the row that counts for a tally, with all that it takes to replace it.
type recentTally struct {
	precedence Precedence
	stamp      policy.Instant
	amounts    Amounts
	epoch      ledger.Epoch
	sum        *Sum
	// running is nil for a named tally.
	running *runningTally
}

type runningTally struct {
	owner    string
	firstSeq uint64
}

// Account is the sums of one account. It keeps each recent tally whole. Of an old one it keeps only enough to know it again.
type Account struct {
	Parts  map[Part]*Sum
	recent map[ID]recentTally
	// names holds the old named tallies. All but the first sortedNames are new since the last Age.
	names       []ID
	sortedNames int
	// lowest is the lowest precedence among names. A repeat with a lower one replaces none of them.
	lowest Precedence
	// firstSeqs holds the highest first sequence number among each stream's old running tallies.
	firstSeqs  map[string]uint64
	foldedDays map[policy.Day]bool
	epochs     int
}

// NewAccount returns the sums of no tallies.
func NewAccount() *Account {
	return &Account{Parts: map[Part]*Sum{}, recent: map[ID]recentTally{}, firstSeqs: map[string]uint64{}, foldedDays: map[policy.Day]bool{}}
}

// The bytes that an Account takes for each thing that it holds, with the spare room of its maps and slices.
const (
	NameBytes   = 20
	RecentBytes = 200
	epochBytes  = 32
	partBytes   = 300
	streamBytes = 64
)

// Bytes estimates the account's memory.
func (a *Account) Bytes() int {
	return len(a.names)*NameBytes + len(a.recent)*RecentBytes + a.epochs*epochBytes + (1+len(a.Parts))*partBytes + len(a.firstSeqs)*streamBytes
}

// AddOld adds tallies that the account lacks. Call Age after the last of them.
func (a *Account) AddOld(from *Source, old *Old) {
	a.count(a.sumOf(from.Part), from.Epoch, old.Amounts, old.Tallies, 1)
	switch {
	case old.Folded:
		a.foldedDays[from.FoldDay] = true
	case from.Owner != "":
		a.firstSeqs[from.Owner] = max(a.firstSeqs[from.Owner], old.HighestFirstSeq)
	default:
		a.addNames(&old.Lowest, old.Names...)
	}
}

// AddRecent adds tallies that the account lacks, a row for each.
func (a *Account) AddRecent(from *Source, rows []Row) {
	for i := range rows {
		a.keep(from, a.sumOf(from.Part), &rows[i])
	}
}

// Add applies rows. It returns false if one of them may replace an old tally, and then the account is of no further use.
func (a *Account) Add(from *Source, rows []Row) bool {
	if len(rows) > 0 && a.foldedDays[from.FoldDay] {
		return false
	}
	sum := a.sumOf(from.Part)
	for i := range rows {
		row := &rows[i]
		if held, known := a.recent[row.ID]; known {
			if row.Precedence.below(&held.precedence) {
				continue
			}
			a.count(held.sum, held.epoch, held.amounts, 1, -1)
		} else if a.mayBeOld(from, row) {
			if from.Owner == "" && row.Precedence.below(&a.lowest) {
				continue
			}
			return false
		}
		a.keep(from, sum, row)
	}
	return true
}

func (a *Account) keep(from *Source, sum *Sum, row *Row) {
	tally := recentTally{precedence: row.Precedence, stamp: row.Stamp, amounts: row.Amounts, epoch: from.Epoch, sum: sum}
	if from.Owner != "" {
		tally.running = &runningTally{from.Owner, row.FirstSeq}
	}
	a.recent[row.ID] = tally
	a.count(sum, from.Epoch, row.Amounts, 1, 1)
}

// mayBeOld is certain for a named tally.
func (a *Account) mayBeOld(from *Source, row *Row) bool {
	if from.Owner != "" {
		highest, known := a.firstSeqs[from.Owner]
		return known && row.FirstSeq <= highest
	}
	_, found := slices.BinarySearchFunc(a.names[:a.sortedNames], row.ID, ID.compare)
	return found
}

// Age makes old the tallies whose rows are stamped no later than an instant. It changes no sum.
func (a *Account) Age(through policy.Instant) {
	// A map never shrinks, so the tallies that stay move to a new one.
	recent := map[ID]recentTally{}
	for id, t := range a.recent {
		switch {
		case t.stamp > through:
			recent[id] = t
		case t.running != nil:
			a.firstSeqs[t.running.owner] = max(a.firstSeqs[t.running.owner], t.running.firstSeq)
		default:
			a.addNames(&t.precedence, id)
		}
	}
	a.recent = recent
	a.sortNames()
}

func (a *Account) addNames(lowest *Precedence, names ...ID) {
	if len(a.names) == 0 || lowest.below(&a.lowest) {
		a.lowest = *lowest
	}
	a.names = append(a.names, names...)
}

// sortNames merges the new names into the sorted ones, from the end.
func (a *Account) sortNames() {
	added := slices.Clone(a.names[a.sortedNames:])
	slices.SortFunc(added, ID.compare)
	for end := a.sortedNames; len(added) > 0; added = added[:len(added)-1] {
		last := added[len(added)-1]
		place, _ := slices.BinarySearchFunc(a.names[:end], last, ID.compare)
		copy(a.names[place+len(added):], a.names[place:end])
		a.names[place+len(added)-1], end = last, place
	}
	a.sortedNames = len(a.names)
}

func (a *Account) sumOf(p Part) *Sum {
	if a.Parts[p] == nil {
		a.Parts[p] = &Sum{}
	}
	return a.Parts[p]
}

// count adds tallies to a sum, or with a sign of -1 takes them out.
func (a *Account) count(sum *Sum, epoch ledger.Epoch, amounts Amounts, tallies, sign int64) {
	sum.Used += sign * amounts.Used
	sum.Approximate += sign * amounts.Approximate
	sum.Granted += sign * amounts.Granted
	sum.Written += sign * amounts.Written
	sum.Tallies += sign * tallies
	i, found := slices.BinarySearchFunc(sum.Epochs, epoch, func(e EpochSum, epoch ledger.Epoch) int { return cmp.Compare(e.Epoch, epoch) })
	if !found {
		sum.Epochs = slices.Insert(sum.Epochs, i, EpochSum{Epoch: epoch})
		a.epochs++
	}
	sum.Epochs[i].Used += sign * amounts.Used
	if sum.Epochs[i].Tallies += sign * tallies; sum.Epochs[i].Tallies == 0 {
		sum.Epochs = slices.Delete(sum.Epochs, i, i+1)
		a.epochs--
	}
}
