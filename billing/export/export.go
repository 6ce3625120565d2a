// Package export writes what was billed as files for a finance team. An export streams, and the
// same postings always give the same bytes.
package export

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"quotaledger/billing/books"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
)

// Format is a kind of file.
type Format string

// The formats. The first three have the columns of the charges view.
const (
	CSV       Format = "csv"
	JSONLines Format = "json"
	Parquet   Format = "parquet"
	// FOCUS is version 1.2 of the FinOps Foundation's format, as CSV.
	FOCUS Format = "focus"
	// Journal is double-entry lines, as CSV.
	Journal Format = "journal"
)

// Formats lists every format.
func Formats() []Format { return []Format{CSV, JSONLines, Parquet, FOCUS, Journal} }

// ParseFormat reads a format's name.
func ParseFormat(name string) (Format, error) {
	f := Format(strings.ToLower(name))
	if f == "jsonl" {
		f = JSONLines
	}
	if !slices.Contains(Formats(), f) {
		return "", fmt.Errorf("%q is no format of export; use csv, json, parquet, focus or journal", name)
	}
	return f, nil
}

// File returns the extension and the media type of a file in the format.
func (f Format) File() (extension, mediaType string) {
	switch f {
	case JSONLines:
		return ".jsonl", "application/jsonl"
	case Parquet:
		return ".parquet", "application/vnd.apache.parquet"
	default:
		return ".csv", "text/csv; charset=utf-8"
	}
}

// Company is what an export says of whoever bills. Every field has a default.
type Company struct {
	// Provider and Service name the seller and what it sells, in FOCUS.
	Provider string `yaml:"provider,omitempty" env:"PROVIDER"`
	Service  string `yaml:"service,omitempty" env:"SERVICE"`
	// Accounts are those that journal lines post to.
	Accounts Accounts `yaml:"accounts,omitempty" envPrefix:"ACCOUNTS_"`
}

// Options say what to export.
type Options struct {
	Format Format
	books.Selection
	Company
}

// Control is what a reader checks a file against.
type Control struct {
	Format Format `json:"format"`
	// Rows leaves out the header.
	Rows int `json:"rows"`
	// Totals has one for each currency, in their order.
	Totals []Total `json:"totals"`
	SHA256 string  `json:"sha256"`
}

// Total sums the rows in one currency.
type Total struct {
	Currency string `json:"currency"`
	Rows     int    `json:"rows"`
	// Amount is what the tenants owe, net.
	Amount money.Amount `json:"amount"`
	// Debit and Credit sum the columns of a journal.
	Debit  *money.Amount `json:"debit,omitempty"`
	Credit *money.Amount `json:"credit,omitempty"`
}

// total returns the currency's total, which is valid until the next call.
func (c *Control) total(currency string) *Total {
	i, found := slices.BinarySearchFunc(c.Totals, currency, func(t Total, code string) int { return strings.Compare(t.Currency, code) })
	if !found {
		c.Totals = slices.Insert(c.Totals, i, Total{Currency: currency})
	}
	return &c.Totals[i]
}

// encoder writes one format.
type encoder interface {
	// add writes a posting's rows, and counts them in its currency's total.
	add(books.Posted, *Total) error
	close() error
}

// Write streams the selected closes and adjustments to w, in the order of tenant, period and revision.
// It refuses a posting that no longer gives its digest. After an error, w holds part of a file.
func Write(ctx context.Context, store *clickhouse.Store, w io.Writer, o Options) (Control, error) {
	stored := books.New(store)
	// A file has the columns for subkinds only if it needs them, so that earlier selections keep their bytes.
	detailed, err := stored.HasSubkinds(ctx, o.Selection)
	if err != nil {
		return Control{}, err
	}
	digest := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(w, digest), 64<<10)
	var enc encoder
	switch o.Format {
	case CSV:
		enc = newCharges(out, detailed)
	case JSONLines:
		enc = newJSONLines(out)
	case Parquet:
		enc = newParquet(out, detailed)
	case FOCUS:
		enc = newFOCUS(out, o.Company, detailed)
	case Journal:
		enc = newJournal(out, o.Accounts)
	default:
		return Control{}, errors.New("name a format of export")
	}
	control := Control{Format: o.Format, Totals: []Total{}}
	err = stored.Postings(ctx, o.Selection, func(p books.Posted) error {
		if p.ComputeDigest() != p.Digest {
			return fmt.Errorf("tenant %q, period from %s: the stored row was edited; `verify` lists all such rows, and `rebuild` restores them", p.Tenant, p.PeriodStart)
		}
		if !detailed && slices.ContainsFunc(p.Lines, func(l event.Line) bool { return l.Subkind != "" }) {
			return errors.New("a posting that needs more columns was made while the export ran; run it again")
		}
		if len(p.Lines) == 0 {
			return nil
		}
		total := control.total(p.Currency)
		total.Amount = total.Amount.Add(p.Total)
		return enc.add(p, total)
	})
	if err != nil {
		return Control{}, err
	}
	if err := errors.Join(enc.close(), out.Flush()); err != nil {
		return Control{}, err
	}
	for _, total := range control.Totals {
		control.Rows += total.Rows
	}
	control.SHA256 = hex.EncodeToString(digest.Sum(nil))
	return control, nil
}
