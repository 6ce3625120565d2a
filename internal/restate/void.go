package restate

import (
	"quotaledger/internal/breakdown"
	"quotaledger/ledger"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// byVoid is the kind of a void's tallies.
const byVoid ledger.TallyKind = "void"

// VoidName returns the name of the void of a row that has the given name.
func VoidName(row string) string { return string(byVoid) + ":" + row }

// VoidOf returns the entry that takes an imported row out. Its charges are the opposite of the row's and
// are named after them, so a row that is voided twice leaves once. If the row's hour has been restated, it
// must be restated again.
func VoidOf(row *Entry, actor, reason string) *ledgerv1.Entry {
	voided := &ledgerv1.ImportedUsage{Id: row.Reference, App: row.App, Endpoint: row.Endpoint}
	for i, meter := range row.Meters {
		voided.Usage = append(voided.Usage, &ledgerv1.Amount{Meter: meter, Units: row.Units[i]})
	}
	entry := &ledgerv1.Entry{
		TimeUs: int64(row.At), Tenant: row.Tenant, Region: row.Region, Name: VoidName(row.Name),
		Body: &ledgerv1.Entry_Adjustment{Adjustment: &ledgerv1.Adjustment{Actor: actor, Reason: reason, Voids: voided}},
	}
	for _, c := range row.Charges {
		entry.Charges = append(entry.Charges, Charge{Place: c.Place, Units: -c.Units, Priced: breakdown.Add(nil, -1, c.Priced...)}.named(byVoid, c.Tally))
	}
	return entry
}
