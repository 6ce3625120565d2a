// Package output prints a command's rows as a table, as JSON Lines or as CSV.
// A user's text stays text in each: it is never a terminal code or a spreadsheet formula.
package output

import (
	"bufio"
	"encoding/csv"
	"errors"
	"io"

	"github.com/jedib0t/go-pretty/v6/table"
	prettytext "github.com/jedib0t/go-pretty/v6/text"

	"quotaledger/ledger/sheet"
)

// Format is the value of the --format flag.
type Format string

// The formats.
const (
	Table     Format = "table"
	JSONLines Format = "json"
	CSV       Format = "csv"
)

// Set implements pflag.Value.
func (f *Format) Set(name string) error {
	switch Format(name) {
	case Table, JSONLines, CSV:
		*f = Format(name)
		return nil
	}
	return errors.New("use table, json or csv")
}

func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (*Format) Type() string { return "table|json|csv" }

// tablePage bounds memory: a table must hold its rows to align them, so a longer one starts again.
const tablePage = 10_000

// Rows writes rows with fixed columns. A failed write shows in Close.
type Rows struct {
	out     *bufio.Writer
	format  Format
	columns []string
	csv     *csv.Writer
	page    [][]Cell
	paged   bool
}

// New starts the output. The caller must Close it.
func New(out io.Writer, format Format, columns ...string) *Rows {
	r := &Rows{out: bufio.NewWriter(out), format: format, columns: columns}
	if format == CSV {
		r.csv = csv.NewWriter(r.out)
		header := make([]Cell, len(columns))
		for i, name := range columns {
			header[i] = Text(name)
		}
		r.addCSV(header)
	}
	return r
}

// Add writes one row, with a cell for each column. It keeps the slice.
func (r *Rows) Add(cells ...Cell) {
	switch r.format {
	case JSONLines:
		r.addJSON(cells)
	case CSV:
		r.addCSV(cells)
	default:
		r.page = append(r.page, cells)
		if len(r.page) == tablePage {
			r.writePage()
		}
	}
}

// Close writes what is left.
func (r *Rows) Close() error {
	switch r.format {
	case JSONLines:
	case CSV:
		r.csv.Flush()
	default:
		if len(r.page) > 0 || !r.paged {
			r.writePage()
		}
	}
	return r.out.Flush()
}

func (r *Rows) addJSON(cells []Cell) {
	line := append(r.out.AvailableBuffer(), '{')
	for i, cell := range cells {
		if i > 0 {
			line = append(line, ',')
		}
		line = append(Text(r.columns[i]).appendJSON(line), ':')
		line = cell.appendJSON(line)
	}
	_, _ = r.out.Write(append(line, "}\n"...))
}

func (r *Rows) addCSV(cells []Cell) {
	record := make([]string, len(cells))
	for i, cell := range cells {
		record[i] = cell.value
		if cell.kind == text {
			record[i] = sheet.Inert(cell.value)
		}
	}
	_ = r.csv.Write(record)
}

func (r *Rows) writePage() {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = prettytext.FormatDefault
	t.Style().Options = table.Options{SeparateHeader: true}
	t.SuppressTrailingSpaces()
	header := make(table.Row, len(r.columns))
	var aligned []table.ColumnConfig
	for i, name := range r.columns {
		header[i] = Text(name).forTerminal()
		if len(r.page) > 0 && (r.page[0][i].kind == number || r.page[0][i].kind == money) {
			aligned = append(aligned, table.ColumnConfig{Number: i + 1, Align: prettytext.AlignRight, AlignHeader: prettytext.AlignRight})
		}
	}
	t.AppendHeader(header)
	t.SetColumnConfigs(aligned)
	for _, cells := range r.page {
		row := make(table.Row, len(cells))
		for i, cell := range cells {
			row[i] = cell.forTerminal()
		}
		t.AppendRow(row)
	}
	_, _ = r.out.WriteString(t.Render() + "\n")
	r.page, r.paged = r.page[:0], true
}
