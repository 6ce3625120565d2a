package restate

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"quotaledger/internal/breakdown"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// byRestatement is the kind of a restatement's tallies.
const byRestatement ledger.TallyKind = "restated"

// difference is what one hour's entries should have charged, less what the ledger counts of them.
type difference struct {
	places map[Place]*balance
	// recorded and matched hold the names that have counted so far, on each side. They outlast the hour.
	recorded, matched map[namedCharge]bool
	// restated is recorded for the hour's restatements, whose names no other hour has.
	restated map[namedCharge]bool
	// rows holds the names of the imported rows so far that have copies. It outlasts the hour.
	rows map[string]bool
}

type balance struct {
	units, granted int64
	priced         []policy.Priced
	// restatements is how many restatements of the hour count in this place.
	restatements int
}

func (b *balance) settled() bool { return b.units == 0 && b.granted == 0 && len(b.priced) == 0 }

type namedCharge struct {
	ledger.AccountWindow
	name string
}

func newDifference() *difference {
	return &difference{
		places: map[Place]*balance{}, recorded: map[namedCharge]bool{}, matched: map[namedCharge]bool{}, restated: map[namedCharge]bool{},
		rows: map[string]bool{},
	}
}

func (d *difference) beginHour() {
	clear(d.places)
	clear(d.restated)
}

// restates goes by the tallies too, because a recorder of the first release stores a restatement as an adjustment.
func (e *Entry) restates() bool {
	return e.Kind == Restatement || len(e.Charges) > 0 && strings.HasPrefix(e.Charges[0].Tally, string(byRestatement)+":")
}

// billed reports whether a charge is to a quota of the tenant's plan. No other is restated: shadow and
// shared limits cost nothing.
func (c *Charge) billed(tenant string) bool {
	return c.Tenant == tenant && !c.Shadow && c.Terms.Plan != ""
}

func (d *difference) subtractRecorded(e *Entry) {
	for i := range e.Charges {
		switch c := &e.Charges[i]; {
		case !c.billed(e.Tenant):
		case e.restates():
			if isFirst(d.restated, c, c.Tally) {
				d.add(c, -1).restatements++
			}
		case !e.Repeated || isFirst(d.recorded, c, c.Tally):
			d.add(c, -1)
		}
	}
}

func (d *difference) addMatched(e *Entry, charges []Charge) {
	for i := range charges {
		if c := &charges[i]; c.billed(e.Tenant) && (!e.Repeated || isFirst(d.matched, c, e.Name)) {
			d.add(c, 1)
		}
	}
}

// isLaterCopy reports whether an imported row has the name of an earlier one. Unlike a retried call, which counts
// once in each window, a row counts once in all.
func (d *difference) isLaterCopy(e *Entry) bool {
	if e.Kind != Import || !e.Repeated {
		return false
	}
	later := d.rows[e.Name]
	d.rows[e.Name] = true
	return later
}

func isFirst(seen map[namedCharge]bool, c *Charge, name string) bool {
	key := namedCharge{c.AccountWindow, name}
	first := !seen[key]
	seen[key] = true
	return first
}

func (d *difference) add(c *Charge, sign int64) *balance {
	b := d.places[c.Place]
	if b == nil {
		b = new(balance)
		d.places[c.Place] = b
	}
	b.units += sign * c.Units
	b.granted += sign * c.Granted
	b.priced = breakdown.Add(b.priced, sign, c.Priced...)
	return b
}

// emit puts what leaves one of a subject's places and what enters another in the same entry, so that no
// reader sees one without the other.
func (d *difference) emit(scope *Scope, hour policy.Instant, emit func(*ledgerv1.Entry) error) error {
	var places []Place
	for place, b := range d.places {
		if !b.settled() {
			places = append(places, place)
		}
	}
	slices.SortFunc(places, func(a, b Place) int {
		return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Limit, b.Limit),
			cmp.Compare(a.Window.Start, b.Window.Start), cmp.Compare(a.Window.End, b.Window.End), a.Terms.Compare(b.Terms), cmp.Compare(a.Day, b.Day))
	})
	for len(places) > 0 {
		entry, size := scope.NewEntry(hour, places[0].Region), 0
		for more := true; more; {
			place := places[0]
			charge := d.takeCharge(place, hour)
			entry.Charges, size = append(entry.Charges, charge), size+charge.SizeVT()
			if d.places[place].settled() {
				places = places[1:]
			}
			more = len(places) > 0 && places[0].Region == place.Region &&
				(size < ledger.MaxEntryBytes/4 || places[0].Subject == place.Subject && size < ledger.MaxEntryBytes/2)
		}
		if err := emit(entry); err != nil {
			return err
		}
	}
	return nil
}

// maxPricedBytes is about the most that one charge's terms may take of an entry.
const maxPricedBytes = ledger.MaxEntryBytes / 8

// takeCharge returns a place's next restatement, and takes it off the balance. One is enough, unless the hour
// used more of a money meter's terms than an entry can hold.
func (d *difference) takeCharge(p Place, hour policy.Instant) *ledgerv1.Charge {
	const numberBytes = 40
	b, count := d.places[p], 0
	for size := 0; count < len(b.priced) && size < maxPricedBytes; count++ {
		size += len(b.priced[count].Term) + numberBytes
	}
	later := b.priced[count:]
	charge := Charge{Place: p, Units: b.units - breakdown.Units(later), Granted: b.granted, Priced: b.priced[:count]}.named(byRestatement, d.tallyName(p, hour))
	*b = balance{units: breakdown.Units(later), priced: later, restatements: b.restatements + 1}
	return charge
}

// tallyName numbers the hour's restatements of one place. Two that were worked out from the same earlier
// ones have the same name, and the ledger counts one of them.
func (d *difference) tallyName(p Place, hour policy.Instant) string {
	t := p.Terms
	digest := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %t %d %d %q %d %d %t %d",
		p.Day, p.Meter, p.Region, p.Approximate, t.Since, t.PolicyVersion, t.Plan, t.Quota, t.BorrowMax, t.Repay, t.OverageMax))
	return fmt.Sprintf("%d:%x:%d", hour/oneHour, digest[:8], d.places[p].restatements+1)
}

// named returns the charge as an entry holds it, with a tally of its own.
func (c Charge) named(kind ledger.TallyKind, name string) *ledgerv1.Charge {
	charge := ledger.NewCharge(c.AccountWindow, c.Day, c.Meter, c.Terms)
	charge.Units, charge.Granted, charge.Approximate = c.Units, c.Granted, c.Approximate
	charge.Priced, charge.Tally = ledger.PricedOf(c.Priced), ledger.NamedTally(kind, name, c.Units)
	return charge
}
