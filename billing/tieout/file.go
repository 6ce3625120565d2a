package tieout

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"quotaledger/ledger/money"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// maxRows bounds memory: the file is held whole.
const maxRows = 2_000_000

// The fields of a row, in the order of fieldHeaders.
const (
	idField = iota
	tenantField
	amountField
	currencyField
	unitsField
)

// fieldHeaders are the headers that each field may have. The first is the field's name.
var fieldHeaders = [][]string{
	idField:       {"line_id", "x_LineId", "identifier", "event_id"},
	tenantField:   {"tenant", "tenant_id", "BillingAccountId"},
	amountField:   {"amount", "BilledCost", "total"},
	currencyField: {"currency", "BillingCurrency"},
	unitsField:    {"units", "quantity"},
}

// meterHeaders take the place of the amount's in a file of meter events.
var meterHeaders = []string{"value", "payload.value"}

// Field is something that a row can say.
type Field string

// ParseField returns the field of that name.
func ParseField(name string) (Field, error) {
	var names []string
	for _, headers := range fieldHeaders {
		if headers[0] == name {
			return Field(name), nil
		}
		names = append(names, headers[0])
	}
	return "", fmt.Errorf("%q is none of the fields %s", name, strings.Join(names, ", "))
}

// row is one line of the provider's file.
type row struct {
	line                 int
	id, tenant, currency string
	amount               money.Amount
	units                *int64
}

var (
	codeBeside = regexp.MustCompile(`^(?:([A-Z]{3})[\s\p{Z}]*)?(.*?)(?:[\s\p{Z}]*([A-Z]{3}))?$`)
	totalLabel = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum|summe|gesamt)?:?$`)
)

func readRows(file io.Reader, o Options) ([]row, error) {
	columns := make([]sheet.Column, len(fieldHeaders))
	for i, headers := range fieldHeaders {
		if columns[i].Names = headers; i == amountField && o.metered() {
			columns[i].Names = meterHeaders
		}
		header, named := o.Columns[Field(headers[0])]
		if columns[i].Required = named || i == amountField; named {
			columns[i].Names = []string{header}
		}
	}
	table, err := sheet.Open(file, o.Name, columns)
	if err != nil {
		return nil, fmt.Errorf("%w; --column FIELD=HEADER reads a field from another header", err)
	}
	if table.IsJSON() {
		o.Decimal = sheet.Point
	}
	var rows []row
	var sum money.Amount
	for {
		cells, err := table.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		r, err := readRow(cells, o.Decimal)
		switch {
		case err != nil:
			return nil, table.At(cells.Line, err)
		case len(rows) > 0 && totalLabel.MatchString(r.id) && totalLabel.MatchString(r.tenant) && r.amount.Equal(sum):
			// A spreadsheet's row of totals.
		case len(rows) == maxRows:
			return nil, fmt.Errorf("%s has more than %d rows; split it by period", o.Name, maxRows)
		default:
			rows, sum = append(rows, r), sum.Add(r.amount)
		}
	}
	if len(rows) > 0 && !slices.ContainsFunc(rows, func(r row) bool { return r.id != "" || r.tenant != "" }) {
		return nil, fmt.Errorf("%s has no column line_id or tenant, but has %q; name one with --column line_id=HEADER or --column tenant=HEADER",
			o.Name, table.Ignored())
	}
	return rows, nil
}

func readRow(from sheet.Row, mark sheet.DecimalMark) (row, error) {
	cells := from.Cells
	r := row{
		line: from.Line, id: strings.ToLower(cells[idField]), tenant: policy.Normalize(cells[tenantField]),
		currency: strings.ToUpper(cells[currencyField]),
	}
	parts := codeBeside.FindStringSubmatch(cells[amountField])
	if parts == nil || parts[2] == "" {
		return r, fmt.Errorf("the amount %q is not a number", cells[amountField])
	}
	if code := parts[1] + parts[3]; r.currency == "" {
		r.currency = code
	} else if code != "" && code != r.currency {
		return r, fmt.Errorf("the amount %q is not in the row's currency, %s", cells[amountField], r.currency)
	}
	digits, err := mark.Decimal(parts[2])
	if err != nil {
		return r, fmt.Errorf("the amount %w", err)
	}
	if r.amount, err = money.Parse(digits); err != nil || cells[unitsField] == "" {
		return r, err
	}
	units, err := mark.Int(cells[unitsField])
	if err != nil {
		return r, fmt.Errorf("the units %w", err)
	}
	r.units = &units
	return r, nil
}
