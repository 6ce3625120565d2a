package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"quotaledger/ledger/sheet"
)

// maxBadRows is how many are listed before the file is refused unread.
const maxBadRows = 20

// errSkipped marks a row that is nobody's usage, and errKnown a call in an access log that an enforcer answered.
var (
	errSkipped = errors.New("skipped")
	errKnown   = errors.New("known")
	// errHeld marks a line that readHeld will account for.
	errHeld = errors.New("held")
)

// read turns every row of the file into an entry, whose charges have no tally yet.
func (j *job) read(ctx context.Context, file io.Reader, to *spool) (err error) {
	if j.table, err = sheet.Open(file, j.name, j.layout.columns); err != nil {
		return err
	}
	if j.table.IsLog() && !j.AccessLog {
		return fmt.Errorf("%s is an access log; pass --access-log", j.name)
	}
	if j.table.IsJSON() {
		j.Decimal = cmp.Or(j.Decimal, sheet.Point)
	}
	var bad []error
	for len(bad) < maxBadRows && ctx.Err() == nil {
		cells, err := j.table.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if _, ok := errors.AsType[*sheet.RowError](err); ok {
			bad = append(bad, err)
			continue
		} else if err != nil {
			return err
		}
		j.result.Rows++
		j.report("read", j.result.Rows)
		switch r, err := j.row(cells); {
		case errors.Is(err, errHeld):
		case errors.Is(err, errSkipped):
			j.result.Skipped++
		case errors.Is(err, errKnown):
			j.result.Known++
		case err != nil:
			bad = append(bad, j.table.At(cells.Line, err))
		default:
			if err := to.add(r); err != nil {
				return err
			}
		}
	}
	if len(bad) == maxBadRows {
		bad = append(bad, errors.New("stopped reading there"))
	}
	if len(bad) > 0 && j.table.IsJSON() && !j.AccessLog && j.layout.columns[timeCell].Required && !j.table.Has(timeCell) {
		bad = append(bad, errors.New("pass --access-log if this is a gateway's log, or else --column time=KEY"))
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(bad) == 0 && j.result.Rows > 0 {
		bad = j.missingColumns()
	}
	if len(bad) > 0 {
		return fmt.Errorf("nothing was imported:\n%w", errors.Join(bad...))
	}
	return j.readHeld(ctx, to)
}

// missingColumns names those that some row must have, though not every row need.
func (j *job) missingColumns() (missing []error) {
	for _, cell := range slices.Sorted(maps.Keys(j.layout.flags)) {
		if !j.table.Has(cell) {
			missing = append(missing, fmt.Errorf("%s: no row has the column that %s reads; the unread ones are %q", j.name, j.layout.flags[cell], j.table.Ignored()))
		}
	}
	if len(missing) == 0 && j.unanswered.count > 0 && !j.table.Has(statusCell) {
		missing = append(missing, fmt.Errorf("%s: no call has a status; pass --column status=HEADER with one of %q", j.name, j.table.Ignored()))
	}
	return missing
}
