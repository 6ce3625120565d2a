package tenants

import (
	"errors"
	"fmt"
	"io"

	"quotaledger/internal/spreadsheet"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// maxFaults is how many bad rows are named before reading stops.
const maxFaults = 20

var columns = []sheet.Column{
	{Names: []string{"tenant", "tenant_id", "id"}, Required: true},
	{Names: []string{"plan"}},
	{Names: []string{"timezone", "tz"}},
	{Names: []string{"billing_day"}},
	{Names: []string{"status"}},
	{Names: []string{"home"}},
	{Names: []string{"at", "time", "date", "since"}},
	{Names: []string{"discount"}},
	{Names: []string{"discount_expires_at"}},
	{Names: []string{"discount_id"}},
}

// AddFile adds a change for each row of a table, and names every bad row by its line.
// After an error none of the changes should be published. Later rows build on earlier ones, so it
// adds them to the History, which must be the caller's own.
func (c *Changes) AddFile(file io.Reader, name string) error {
	table, err := sheet.Open(file, name, columns)
	if err != nil {
		return err
	}
	type moment struct {
		tenant string
		at     policy.Instant
	}
	type row struct {
		line   int
		record policy.TenantRecord
	}
	var rows []row
	var faults []error
	earlier := map[moment]int{}
	for len(faults) < maxFaults {
		next, err := table.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if _, oneRow := errors.AsType[*sheet.RowError](err); oneRow {
			faults = append(faults, err)
			continue
		} else if err != nil {
			return errors.Join(append(faults, err)...)
		}
		before := len(c.Records)
		r, dated, err := c.readRow(next.Cells)
		if i, twice := earlier[moment{r.Tenant, r.At}]; err == nil && twice && rows[i].record != r {
			err = fmt.Errorf("line %d says something else of %s for the same time: keep one, or date them apart", rows[i].line, r.Tenant)
		}
		if err == nil {
			if added := c.add(r, dated); len(c.Records) > before {
				if dated {
					c.warnOfOldTime(r, name, next.Line)
				}
				err = c.History.AddRecord(added)
			}
		}
		if err != nil {
			faults = append(faults, table.At(next.Line, err))
			continue
		}
		earlier[moment{r.Tenant, r.At}], rows = len(rows), append(rows, row{next.Line, r})
	}
	// Last, because the row that gives a tenant its plan may come after another of its rows.
	for _, r := range rows {
		if err := c.checkPlanned(r.record); err != nil && len(faults) < maxFaults {
			faults = append(faults, table.At(r.line, err))
		}
	}
	if len(faults) == 0 && len(rows) == 0 {
		return fmt.Errorf("%s has no rows", name)
	}
	if ignored := table.Ignored(); len(ignored) > 0 {
		c.Warn("%s: ignored the columns %q; rename one to tenant, plan, timezone, billing_day, status, home, at or discount to have it read", name, ignored)
	}
	for _, r := range c.Records {
		c.WarnOfCalendar(r)
		c.warnOfOldQuotas(r)
		c.warnOfLesserOverrides(r)
	}
	c.warnOfLookalikes()
	return errors.Join(faults...)
}

func (c *Changes) readRow(cells []string) (r policy.TenantRecord, dated bool, err error) {
	r = policy.TenantRecord{Tenant: cells[0], Plan: cells[1], Timezone: cells[2], Status: policy.Status(cells[4]), Home: cells[5]}
	if spreadsheet.IsRounded(r.Tenant) && len(c.History.Records(r.Tenant)) == 0 {
		return r, false, fmt.Errorf("tenant: a spreadsheet has rounded %q; export the file again, with that column as text", r.Tenant)
	}
	if cells[3] != "" {
		day, err := sheet.DecimalMark("").Int(cells[3])
		if err != nil || day < 1 || day > 31 {
			return r, false, fmt.Errorf("billing_day is %q, and must be from 1 to 31, in plain digits", cells[3])
		}
		r.BillingDay = int(day)
	}
	r, err = c.resolve(r, cells[6], Discount{Percent: cells[7], Expires: cells[8], ID: cells[9]})
	return r, cells[6] != "", err
}
