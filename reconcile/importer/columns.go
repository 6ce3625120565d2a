package importer

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"quotaledger/ledger/sheet"
)

// Field is something that a row can say.
type Field string

// The places of the fields in a row's cells.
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
	fieldCells
)

// These follow the fields. After them come the attributes, and then the meters.
const (
	// sourceCell is a CloudEvent's source.
	sourceCell = fieldCells + iota
	// These hold what an access log has under one of its laterHeaders.
	laterIDCell
	laterMethodCell
	laterPathCell
	// These hold what an access log has under its statedHeaders.
	usageCell
	estimateCell
	upstreamCell
	attributeCells
)

// headers are the names that each field is found by; the first is the field's own.
var headers = [fieldCells][]string{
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

func fieldOf(cell int) Field { return Field(headers[cell][0]) }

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

// Check returns an error for an option that cannot apply, or that contradicts another.
func (o Options) Check() error {
	for cell := range fieldCells {
		field := fieldOf(cell)
		_, renamed := o.Columns[field]
		_, set := o.Constants[string(field)]
		_, attribute := o.Attributes[string(field)]
		switch {
		case renamed && set:
			return fmt.Errorf("--column and --set both give %s; keep one", field)
		case attribute && slices.Contains([]int{tenantCell, appCell, endpointCell, methodCell, pathCell}, cell):
			return fmt.Errorf("%s is a field, and no limit would read it as an attribute; use --column %[1]s=HEADER", field)
		case !renamed && !set:
		case cell == statusCell && !o.AccessLog:
			return fmt.Errorf("%s means something only with --access-log", field)
		case set && (cell == idCell || cell == decisionCell || cell == traceCell):
			return fmt.Errorf("--set %s would give every row the same one; read it with --column", field)
		case len(o.Meters) > 0 && (cell == meterCell || cell == unitsCell):
			return fmt.Errorf("--meter names each meter and the column of its units, so %s cannot be given too", field)
		}
	}
	for key := range o.Constants {
		if _, twice := o.Attributes[key]; twice {
			return fmt.Errorf("--attribute and --set both give %s; keep one", key)
		}
		if header, isMeter := o.Meters[key]; isMeter && header != key {
			return fmt.Errorf("--meter %s=%s and --set both give %[1]s; keep one", key, header)
		}
	}
	if len(o.Replaces) > 0 && o.Reason == "" {
		return errors.New("--replaces needs --reason")
	}
	return nil
}

// layout says where in a file a row's cells come from.
type layout struct {
	columns []sheet.Column
	// attributes and meters hold the names of those cells, in their order.
	attributes, meters []string
	// constants holds the value of each cell that has one for all rows.
	constants map[int]string
	// flags holds the flag that asked for a cell's column by name.
	flags map[int]string
	// firstUnasked is the first of the cells that an access log is read for without a flag: tokenMeters, and then perhaps the model.
	firstUnasked int
	tokenMeters  []string
}

func (l *layout) meterCell(i int) int { return attributeCells + len(l.attributes) + i }

func (o Options) layout() layout {
	l := layout{constants: map[int]string{}, flags: map[int]string{}, meters: slices.Sorted(maps.Keys(o.Meters))}
	l.attributes = slices.Collect(maps.Keys(o.Attributes))
	for key := range o.Constants {
		if _, err := ParseField(key); err != nil && !slices.Contains(slices.Collect(maps.Values(o.Meters)), key) {
			l.attributes = append(l.attributes, key)
		}
	}
	slices.Sort(l.attributes)
	l.columns = make([]sheet.Column, l.meterCell(len(l.meters)))
	ask := func(cell int, flag, name, header string) {
		l.columns[cell], l.flags[cell] = columnOf(header), fmt.Sprintf("--%s %s=%s", flag, name, header)
	}
	for cell := range fieldCells {
		field := fieldOf(cell)
		if value, set := o.Constants[string(field)]; set {
			l.constants[cell] = value
		} else if header, renamed := o.Columns[field]; renamed {
			ask(cell, "column", string(field), header)
			l.columns[cell].Required = cell == timeCell || !o.AccessLog
		} else {
			o.lookFor(cell, l.columns)
		}
	}
	if o.AccessLog {
		for cell, header := range statedHeaders {
			l.columns[cell].Names = []string{header}
		}
	}
	for i, key := range l.attributes {
		if header, read := o.Attributes[key]; read {
			ask(attributeCells+i, "attribute", key, header)
		} else {
			l.constants[attributeCells+i] = o.Constants[key]
		}
	}
	for i, meter := range l.meters {
		if value, set := o.Constants[o.Meters[meter]]; set {
			l.constants[l.meterCell(i)] = value
		} else {
			ask(l.meterCell(i), "meter", meter, o.Meters[meter])
		}
	}
	return l
}

// lookFor sets the columns that a field is read from when no flag names one.
func (o Options) lookFor(cell int, columns []sheet.Column) {
	// Left unread, such a column is named in a warning.
	if cell == statusCell && !o.AccessLog || len(o.Meters) > 0 && (cell == meterCell || cell == unitsCell) {
		return
	}
	column := columnOf(headers[cell]...)
	// In a log, a call that named no tenant may lack the key.
	column.Required = cell == timeCell || cell == tenantCell && !o.AccessLog
	if o.AccessLog || cell == decisionCell {
		column.Names = slices.Concat(column.Names, logHeaders[cell])
	}
	if later, ok := laterHeaders[cell]; ok && o.AccessLog {
		columns[later.cell].Names = later.names
	}
	switch {
	case cell == tenantCell:
		column.EventNames = append(column.EventNames, "subject")
	case cell == idCell && !o.AccessLog:
		columns[sourceCell].EventNames = []string{"source"}
	}
	columns[cell] = column
}

// columnOf returns a column that a CloudEvent may also have in its data.
func columnOf(names ...string) sheet.Column {
	column := sheet.Column{Names: names}
	for _, name := range names {
		column.EventNames = append(column.EventNames, "data."+name)
	}
	return column
}
