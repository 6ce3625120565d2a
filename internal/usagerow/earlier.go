package usagerow

import (
	"slices"

	"quotaledger/internal/tables"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Key is a tenant and one of its ids.
type Key = tables.RowKey

// Key returns the row's tenant and id.
func (r Row) Key() Key { return Key{Tenant: r.Tenant(), ID: r.ID()} }

// Known holds the ledger's rows that have certain ids.
type Known map[Key][]tables.ImportedRow

// KnownOf sorts the rows by their ids.
func KnownOf(rows []tables.ImportedRow) Known {
	known := make(Known, len(rows))
	for _, r := range rows {
		key := Key{Tenant: r.Tenant, ID: r.ID}
		known[key] = append(known[key], r)
	}
	return known
}

// AppendKeys adds the keys by which the row is looked up.
func (r Row) AppendKeys(keys []Key) []Key {
	if r.FormerID != "" {
		keys = append(keys, Key{Tenant: r.Tenant(), ID: r.FormerID})
	}
	return append(keys, r.Key())
}

// Earlier returns the ledger's rows that this one may repeat: those with its id and one of its meters, and the Former.
func (r Row) Earlier(known Known) (earlier []tables.ImportedRow) {
	for _, e := range known[r.Key()] {
		if slices.ContainsFunc(r.Amounts(), func(a *ledgerv1.Amount) bool { return slices.Contains(e.Meters, a.GetMeter()) }) {
			earlier = append(earlier, e)
		}
	}
	return append(earlier, r.Former(known)...)
}

// Former returns the rows that the first release imported at this one's time, under its former id.
func (r Row) Former(known Known) (former []tables.ImportedRow) {
	for _, e := range known[Key{Tenant: r.Tenant(), ID: r.FormerID}] {
		if e.Content == 0 && e.At == r.At() {
			former = append(former, e)
		}
	}
	return former
}

// NextGeneration returns the generation of a new row, given its Earlier ones.
func NextGeneration(earlier []tables.ImportedRow) uint32 {
	generation := uint32(1)
	for _, e := range earlier {
		generation = max(generation, e.Generation+1)
	}
	return generation
}

// LatestOf returns the latest of the earlier rows that say the same as a new one, or the zero row. If it is
// voided, the new one stays out.
func LatestOf(earlier []tables.ImportedRow, saysTheSame func(tables.ImportedRow) bool) (latest tables.ImportedRow) {
	for _, e := range earlier {
		if e.Generation > latest.Generation && saysTheSame(e) {
			latest = e
		}
	}
	return latest
}

// Standing leaves out the rows that are voided.
func Standing(rows []tables.ImportedRow) []tables.ImportedRow {
	return slices.DeleteFunc(slices.Clone(rows), func(e tables.ImportedRow) bool { return e.Voided })
}

// SaysTheSame reports whether an earlier row has this one's content. The first release kept no digest of that.
func (r Row) SaysTheSame(e tables.ImportedRow) bool {
	if e.Content != 0 {
		return e.Content == r.Entry.GetImported().GetContent()
	}
	return r.HasAmountsOf(e)
}

// HasAmountsOf reports whether one of the earlier rows has each of this one's amounts, at its time.
func (r Row) HasAmountsOf(earlier ...tables.ImportedRow) bool {
	for _, amount := range r.Amounts() {
		if !slices.ContainsFunc(earlier, func(e tables.ImportedRow) bool {
			i := slices.Index(e.Meters, amount.GetMeter())
			return e.At == r.At() && i >= 0 && e.Units[i] == amount.GetUnits()
		}) {
			return false
		}
	}
	return true
}

// Stored returns the row as the ledger will show it.
func (r Row) Stored(generation uint32) tables.ImportedRow {
	stored := tables.ImportedRow{Tenant: r.Tenant(), ID: r.ID(), At: r.At(), Content: r.Entry.GetImported().GetContent(), Generation: generation}
	for _, amount := range r.Amounts() {
		stored.Meters, stored.Units = append(stored.Meters, amount.GetMeter()), append(stored.Units, amount.GetUnits())
	}
	return stored
}
