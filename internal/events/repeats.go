package events

import (
	"fmt"
	"slices"
	"strings"

	"quotaledger/internal/tables"
	"quotaledger/internal/usagerow"
)

// isNew reports whether an event is to be written. If not, it marks it as a repeat or gives it a fault.
// An event is compared with every row of its id, where an import looks only at those that share a meter.
func (e *event) isNew(known usagerow.Known) bool {
	earlier := slices.Concat(known[e.row.Key()], e.row.Former(known))
	standing := usagerow.Standing(earlier)
	switch {
	case usagerow.LatestOf(earlier, e.row.SaysTheSame).Voided:
		e.repeat, e.notes = true, []string{"it was voided, and stays out"}
	case len(standing) == 0:
		e.fault = e.tooOld
		return e.fault == nil
	// A file may have had a row for each of the event's meters.
	case slices.ContainsFunc(standing, e.row.SaysTheSame), len(standing) > 1 && hasSameUsage(e.row, standing):
		e.repeat = true
	default:
		e.fault = invalid("id", "was taken by an event or a row with %s; send this one under another id, or void that one first", difference(e.row, standing))
	}
	return false
}

func hasSameUsage(row usagerow.Row, standing []tables.ImportedRow) bool {
	meters := 0
	for _, s := range standing {
		meters += len(s.Meters)
	}
	return meters == len(row.Amounts()) && row.HasAmountsOf(standing...)
}

// difference says what the rows that stand have, and this one has not.
func difference(row usagerow.Row, standing []tables.ImportedRow) string {
	if hasSameUsage(row, standing) {
		return "another app, endpoint or attributes"
	}
	var amounts []string
	for _, s := range standing {
		if s.At != row.At() {
			return fmt.Sprintf("the time %s", s.At)
		}
		for i, meter := range s.Meters {
			if meter != "" {
				amounts = append(amounts, fmt.Sprintf("%s=%d", meter, s.Units[i]))
			}
		}
	}
	if len(amounts) == 0 {
		return "no usage"
	}
	return "the usage " + strings.Join(amounts, ", ")
}

// leastRecent is how many of its latest ids a process is sure to remember. It holds at most twice as many, and a group.
const leastRecent = 50_000

// recentRows holds the rows that this process wrote last, which ClickHouse may not show yet. A repeat of one that is
// in neither place is written again, under the same name, and still counts once.
type recentRows struct {
	newer, older map[usagerow.Key]tables.ImportedRow
}

func (r *recentRows) add(rows []tables.ImportedRow) {
	if r.newer == nil || len(r.newer) >= leastRecent {
		r.newer, r.older = map[usagerow.Key]tables.ImportedRow{}, r.newer
	}
	for _, row := range rows {
		r.newer[usagerow.Key{Tenant: row.Tenant, ID: row.ID}] = row
	}
}

// complete adds an id's recent row unless ClickHouse has it, which alone knows of a void.
func (r *recentRows) complete(known usagerow.Known, key usagerow.Key) {
	row, found := r.newer[key]
	if !found {
		row, found = r.older[key]
	}
	if found && !slices.ContainsFunc(known[key], func(s tables.ImportedRow) bool { return s.Generation == row.Generation && s.Meters[0] == row.Meters[0] }) {
		known[key] = append(known[key], row)
	}
}
