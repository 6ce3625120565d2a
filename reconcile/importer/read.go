package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// maxBadRows is how many are listed before the file is refused unread.
	maxBadRows = 20
	// A time outside these bounds was misread, or comes from a wrong clock.
	earliestYear = 2000
	maxAhead     = 5 * time.Minute
)

// errSkipped marks a call in an access log that is nobody's usage, and errKnown one that an enforcer answered.
var (
	errSkipped = errors.New("skipped")
	errKnown   = errors.New("known")
)

// read turns every row of the file into an entry, whose charges have no tally yet.
func (j *job) read(ctx context.Context, file io.Reader, to *spool) error {
	columns, attributes := j.columns()
	table, err := sheet.Open(file, j.name, columns)
	if err != nil {
		return err
	}
	if ignored := table.Ignored(); len(ignored) > 0 {
		j.result.Warnings = append(j.result.Warnings, fmt.Sprintf("%s: ignored the columns %q; --column FIELD=HEADER or --attribute reads one", j.name, ignored))
	}
	if table.IsJSON() {
		j.Decimal = cmp.Or(j.Decimal, sheet.Point)
	}
	var bad []error
	var match policy.Match
	for len(bad) < maxBadRows && ctx.Err() == nil {
		cells, err := table.Next()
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
		switch entry, err := j.entry(cells, attributes, &match); {
		case errors.Is(err, errSkipped):
			j.result.Skipped++
		case errors.Is(err, errKnown):
			j.result.Known++
		case err != nil:
			bad = append(bad, table.At(cells.Line, err))
		default:
			r := row{line: cells.Line, entry: entry}
			if r.name().id == "" {
				r.content = contentOf(r, &match)
			}
			if err := to.add(r); err != nil {
				return err
			}
		}
	}
	if len(bad) == maxBadRows {
		bad = append(bad, errors.New("stopped reading there"))
	}
	if len(bad) > 0 {
		return fmt.Errorf("nothing was imported:\n%w", errors.Join(bad...))
	}
	return ctx.Err()
}

// tidy reads a row's names as the policy spells them, and notes what the user may not have meant.
func (j *job) tidy(r sheet.Row) error {
	// A gateway's log has a time and a tenant too, and read as plain usage would bill every call again.
	if id, err := ledger.ParseEntryID(r.Cells[decisionCell]); err == nil {
		return fmt.Errorf("the call has the decision id %s, so it is recorded already; pass --access-log if this is a gateway's log", id)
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

func (j *job) entry(r sheet.Row, attributes []string, match *policy.Match) (*ledgerv1.Entry, error) {
	cells := r.Cells
	var err error
	// An access log has each name as an enforcer would have got it.
	if j.AccessLog {
		err = unbilledCall(cells)
	} else {
		err = j.tidy(r)
	}
	if err != nil {
		return nil, err
	}
	at, err := j.instant(cells[timeCell])
	if err != nil {
		return nil, fmt.Errorf("time: %w", err)
	}
	request, err := j.request(cells, attributes)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		policy.ValidateField("id", cells[idCell]), policy.ValidateField("trace_id", cells[traceCell]),
		j.History.Match(request, at, match))
	switch {
	case err != nil:
		return nil, err
	case match.Plan == "" && j.AccessLog:
		return nil, errSkipped
	case match.Plan == "":
		return nil, fmt.Errorf("tenant %q had no plan at %s; give it one with `tenant set --at`, or set default_plan", request.Tenant, at)
	}

	imported := &ledgerv1.ImportedUsage{Id: cells[idCell], App: match.App, Endpoint: match.Endpoint, TraceId: cells[traceCell]}
	for _, amount := range match.Usage {
		if amount.Units > 0 {
			imported.Usage = append(imported.Usage, &ledgerv1.Amount{Meter: amount.Meter, Units: amount.Units})
		}
	}
	entry := &ledgerv1.Entry{TimeUs: int64(at), Tenant: match.Tenant, Body: &ledgerv1.Entry_Imported{Imported: imported}}
	for _, applied := range match.Limits {
		if limit := applied.Limit; limit.Kind == policy.Quota && applied.Units > 0 {
			account := ledger.Account{Tenant: applied.Tenant, Limit: limit.Name, Subject: applied.Subject, Shadow: limit.Mode == policy.Shadow}
			charge := ledger.NewCharge(ledger.AccountWindow{Account: account, Window: applied.Window}, applied.Day, limit.Meter, applied.Terms)
			charge.Units = applied.Units
			entry.Charges = append(entry.Charges, charge)
		}
	}
	return entry, nil
}

// refusals are the statuses with which a gateway turns a call away before its backend sees it.
var refusals = []int{
	http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests,
	http.StatusBadGateway, http.StatusServiceUnavailable,
}

// unbilledCall returns nil for a call that the gateway served without an answer from an enforcer.
func unbilledCall(cells []string) error {
	// Gateways write a dash for a value that they lack.
	for i, cell := range cells {
		if cell == "-" {
			cells[i] = ""
		}
	}
	if cells[decisionCell] != "" {
		return errKnown
	}
	status, err := strconv.Atoi(cells[statusCell])
	if err != nil {
		return fmt.Errorf("status: %q is not an HTTP status", cells[statusCell])
	}
	if cells[tenantCell] == "" || slices.Contains(refusals, status) {
		return errSkipped
	}
	return nil
}

func (j *job) instant(text string) (policy.Instant, error) {
	at, err := j.Calendar.Time(text)
	switch {
	case err != nil:
		return 0, err
	case at.Year() < earliestYear:
		return 0, fmt.Errorf("%q is before the year %d", text, earliestYear)
	case at.Sub(j.started) > maxAhead:
		return 0, fmt.Errorf("%q is in the future", text)
	}
	return policy.InstantOf(at), nil
}

func (j *job) request(cells, attributes []string) (*policy.Request, error) {
	request := &policy.Request{
		Tenant: cells[tenantCell], App: cells[appCell], Endpoint: cells[endpointCell],
		Method: cells[methodCell], Path: cells[pathCell], Attributes: map[string]string{},
	}
	if request.Tenant == "" {
		return nil, errors.New("tenant: is empty")
	}
	for i, key := range attributes {
		if value := cells[attributeCells+i]; value != "" {
			request.Attributes[key] = value
		}
	}
	if j.AccessLog && cells[unitsCell] == "" {
		return request, nil // The call costs what its endpoint does.
	}
	units, err := j.Decimal.Int(cmp.Or(cells[unitsCell], "1"))
	if err != nil {
		return nil, fmt.Errorf("units: %w", err)
	}
	if units < 0 || units > policy.MaxAmount {
		return nil, fmt.Errorf("units: is %d, and must be from 0 to %d; `adjust --usage` takes units back", units, policy.MaxAmount)
	}
	// A row of another meter is not also a request.
	request.Usage = map[string]int64{policy.Requests: 0}
	request.Usage[cmp.Or(cells[meterCell], policy.Requests)] = units
	return request, nil
}
