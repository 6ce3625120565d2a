package importer

import (
	"fmt"
	"maps"
	"slices"

	"quotaledger/ledger/sheet"
)

// Field is something that a row can say.
type Field string

// The places of the fields in a row's cells. Attributes follow them.
const (
	timeCell = iota
	tenantCell
	idCell
	appCell
	endpointCell
	meterCell
	unitsCell
	methodCell
	pathCell
	statusCell
	decisionCell
	traceCell
	attributeCells
)

// headers are the names that each field is found by; the first is the field's own.
var headers = [attributeCells][]string{
	timeCell:     {"time", "timestamp"},
	tenantCell:   {"tenant", "tenant_id"},
	idCell:       {"id"},
	appCell:      {"app"},
	endpointCell: {"endpoint"},
	meterCell:    {"meter"},
	unitsCell:    {"units", "quantity"},
	methodCell:   {"method"},
	pathCell:     {"path"},
	statusCell:   {"status"},
	decisionCell: {"decision_id"},
	traceCell:    {"trace_id"},
}

// logHeaders are tried next in an access log: what the shipped gateway configs call the fields.
var logHeaders = [attributeCells][]string{
	timeCell:     {"StartUTC"},
	tenantCell:   {"ClientUsername"},
	idCell:       {"request_id", "resp_headers.X-Request-Id"},
	methodCell:   {"request.method", "RequestMethod"},
	pathCell:     {"request.uri", "RequestPath"},
	statusCell:   {"DownstreamStatus"},
	decisionCell: {"resp_headers.Quotaledger-Decision-Id", "request_Quotaledger-Decision-Id"},
	traceCell:    {"request_id", "resp_headers.X-Request-Id"},
}

// ParseField returns the field of that name.
func ParseField(name string) (Field, error) {
	var names []string
	for _, known := range headers {
		if known[0] == name {
			return Field(name), nil
		}
		names = append(names, known[0])
	}
	return "", fmt.Errorf("%q is not a field; they are %q", name, names)
}

// columns returns what to look for in the file, and the attributes' keys in the order of their cells.
func (o Options) columns() (columns []sheet.Column, attributes []string) {
	for cell, names := range headers {
		column := sheet.Column{Names: names, Required: cell == timeCell || cell == tenantCell}
		switch {
		case o.AccessLog || cell == decisionCell:
			// A call that named no tenant may lack the key.
			column = sheet.Column{Names: slices.Concat(names, logHeaders[cell]), Required: cell == timeCell}
		case cell == statusCell:
			// It means nothing outside an access log, so the user is told that it was ignored.
			column = sheet.Column{}
		}
		if header, renamed := o.Columns[Field(names[0])]; renamed {
			column = sheet.Column{Names: []string{header}, Required: column.Required || !o.AccessLog}
		}
		columns = append(columns, column)
	}
	attributes = slices.Sorted(maps.Keys(o.Attributes))
	for _, key := range attributes {
		columns = append(columns, sheet.Column{Names: []string{o.Attributes[key]}, Required: !o.AccessLog})
	}
	return columns, attributes
}
