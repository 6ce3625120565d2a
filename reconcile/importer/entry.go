package importer

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"quotaledger/internal/spreadsheet"
	"quotaledger/internal/usagerow"
	"quotaledger/ledger"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

var withExponent = regexp.MustCompile(`^\d+(\.\d+)?[eE][-+]?\d\d?$`)

// row makes the entry of one of the file's rows.
func (j *job) row(from sheet.Row) (r usagerow.Row, err error) {
	for cell, value := range j.layout.constants {
		from.Cells[cell] = value
	}
	if !j.AccessLog {
		if err := j.tidy(from); err != nil {
			return usagerow.Row{}, err
		}
		r, err = j.charged(from)
		if imported := r.Entry.GetImported(); imported.GetId() != "" && from.Cells[sourceCell] != "" {
			r.FormerID, imported.Id = imported.GetId(), usagerow.CloudEventID(from.Cells[sourceCell], imported.GetId())
		}
		return r, err
	}
	// An access log has each name as an enforcer would have got it, so it is not tidied.
	if err := j.unbilledCall(from); err != nil {
		return usagerow.Row{}, err
	}
	if from.Cells[usageCell] != "" {
		return usagerow.Row{}, j.hold(from)
	}
	return j.loggedCall(from)
}

// chargedWithLaterHeaders also gives a log's row the id that the first release gave it, if that was another.
func (j *job) chargedWithLaterHeaders(from sheet.Row) (r usagerow.Row, err error) {
	filled := withLaterHeaders(from.Cells)
	if filled == nil {
		return j.charged(from)
	}
	if r, err = j.charged(sheet.Row{Line: from.Line, Cells: filled}); err != nil || from.Cells[idCell] != "" || j.table.IsLog() {
		return r, err
	}
	former, err := j.charged(from)
	r.FormerID = contentID(former.Content)
	return r, err
}

// tidy reads a row's names as the policy spells them, and notes what the user may not have meant.
func (j *job) tidy(r sheet.Row) error {
	// A gateway's log has a time and a tenant too, and read as plain usage would bill every call again.
	if id, err := ledger.ParseEntryID(r.Cells[decisionCell]); err == nil {
		return fmt.Errorf("the call has the decision id %s, so it is recorded already; pass --access-log if this is a gateway's log", id)
	}
	for _, cell := range []int{idCell, tenantCell} {
		if spreadsheet.IsRounded(r.Cells[cell]) {
			return fmt.Errorf("%s: a spreadsheet has rounded %q, so different ones may look alike; export the file again, with that column as text", fieldOf(cell), r.Cells[cell])
		}
	}
	if r.Cells[unitsCell] == "" {
		j.unitless.add(r.Line)
	} else {
		j.hasUnits = true
	}
	tenant, tenantErr := j.tenants.respell(&r.Cells[tenantCell])
	meter, meterErr := j.meters.respell(&r.Cells[meterCell])
	if tenant || meter {
		j.respelled.add(r.Line)
	}
	return cmp.Or(tenantErr, meterErr)
}

// charged matches a row against the policy of its time.
func (j *job) charged(r sheet.Row) (usagerow.Row, error) {
	cells, match := r.Cells, &j.match
	request, err := j.request(cells)
	if err != nil {
		return usagerow.Row{}, err
	}
	at, err := j.instant(cells[timeCell])
	if err != nil {
		return usagerow.Row{}, fmt.Errorf("time: %w", err)
	}
	err = errors.Join(
		policy.ValidateField("id", cells[idCell]), policy.ValidateField("source", cells[sourceCell]), policy.ValidateField("trace_id", cells[traceCell]),
		j.History.Match(request, at, match))
	switch {
	case err != nil:
		return usagerow.Row{}, err
	case match.Plan == "" && j.AccessLog:
		j.planless.add(r.Line)
		j.firstPlanless = cmp.Or(j.firstPlanless, match.Tenant)
		return usagerow.Row{}, errSkipped
	case match.Plan == "":
		return usagerow.Row{}, fmt.Errorf("tenant %q had no plan at %s; give it one with `tenant set --at`, or set default_plan", request.Tenant, at)
	}

	if len(j.layout.meters) == 0 && !j.AccessLog && needsOtherMeters(match, policy.Normalize(cmp.Or(cells[meterCell], policy.Requests))) {
		j.partial.add(r.Line)
	}
	made := usagerow.New(cells[idCell], at, request, match)
	imported := made.Entry.GetImported()
	imported.TraceId, imported.Line = cells[traceCell], uint64(r.Line) //nolint:gosec // Lines count from 1.
	return made, nil
}

// number writes out an exponent, which in JSON does not mean that digits were lost.
func (j *job) number(text string) string {
	if !j.table.IsJSON() || !withExponent.MatchString(text) {
		return text
	}
	value, _ := strconv.ParseFloat(text, 64) // One that is too large is refused as infinite.
	return strconv.FormatFloat(value, 'f', -1, 64)
}

func (j *job) instant(text string) (policy.Instant, error) {
	at, err := j.Calendar.Time(j.number(text))
	switch {
	case err != nil:
		return 0, err
	case at.Year() < usagerow.EarliestYear:
		return 0, fmt.Errorf("%q is before the year %d", text, usagerow.EarliestYear)
	case at.Sub(j.started) > usagerow.MaxAhead:
		return 0, fmt.Errorf("%q is in the future", text)
	}
	return policy.InstantOf(at), nil
}

func (j *job) request(cells []string) (*policy.Request, error) {
	usage, err := j.usage(cells)
	if err != nil {
		return nil, err
	}
	request := &policy.Request{
		Tenant: cells[tenantCell], App: cells[appCell], Endpoint: cells[endpointCell],
		Method: cells[methodCell], Path: cells[pathCell], Attributes: map[string]string{}, Usage: usage,
	}
	if request.Tenant == "" {
		return nil, errors.New("tenant: is empty")
	}
	for i, key := range j.layout.attributes {
		if value := cells[attributeCells+i]; value != "" {
			request.Attributes[key] = value
		}
	}
	j.addTokens(request, cells)
	if cells[usageCell] != "" {
		request.Usage = j.stated
	}
	return request, nil
}

// usage leaves out the requests of a call in an access log, which then costs what its endpoint does.
func (j *job) usage(cells []string) (usage map[string]int64, err error) {
	usage = map[string]int64{}
	if len(j.layout.meters) == 0 && (cells[unitsCell] != "" || !j.AccessLog) {
		// A row of another meter is not also a request.
		usage[policy.Requests] = 0
		meter := cmp.Or(cells[meterCell], policy.Requests)
		usage[meter], err = j.units("units", meter, cmp.Or(cells[unitsCell], "1"))
		return usage, err
	}
	if !j.AccessLog {
		usage[policy.Requests] = 0
	}
	idle := !j.AccessLog
	for i, meter := range j.layout.meters {
		if text := cells[j.layout.meterCell(i)]; text != "" {
			if usage[meter], err = j.units(meter, meter, text); err != nil {
				return nil, err
			}
			idle = idle && usage[meter] == 0
		}
	}
	if idle {
		return nil, errSkipped
	}
	return usage, nil
}

// units reads an amount of a meter from the column that messages call name.
func (j *job) units(name, meter, text string) (int64, error) {
	if j.moneyMeters[policy.Normalize(meter)] {
		return j.money(name, text)
	}
	units, err := j.Decimal.Int(j.number(text))
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	if units < 0 || units > policy.MaxAmount {
		return 0, fmt.Errorf("%s: is %d, and must be from 0 to %d; `adjust --usage` takes units back", name, units, policy.MaxAmount)
	}
	return units, nil
}

// money reads an amount that a row gives for a money meter itself, such as 0.25, in billionths.
func (j *job) money(name, text string) (int64, error) {
	digits, err := j.Decimal.Decimal(j.number(text))
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	if units, ok := usagerow.Billionths(digits); ok {
		return units, nil
	}
	return 0, fmt.Errorf("%s: is %s, and money must be from 0 to %d with at most 9 decimals; `adjust --usage` takes more, or gives some back",
		name, digits, policy.MaxAmount/policy.Billionths)
}
