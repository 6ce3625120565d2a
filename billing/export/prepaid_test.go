package export_test

import (
	"bytes"
	"strings"
	"testing"

	"quotaledger/billing/export"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/billing/tieout"
)

func TestExportsOfMoneyAndCredit(t *testing.T) {
	t.Parallel()
	l := bt.BilledPrepaid(t)
	l.Want(`SELECT arraySort(groupUniqArray(subkind)) FROM charges`, "[allowance discount expiry grant markup purchase term waived]")

	t.Run("the files have the view's subkinds, unit prices and earnings", func(t *testing.T) {
		const row = `SELECT line_id, trimLeft(reference, ''''), units, subkind, toString(toDecimal128(toString(amount), 4)),
			toString(toDecimal128(toString(unit_price), 9)), toString(toDecimal128(toString(earned), 4)) FROM `
		const columns = `, 'line_id String, reference String, units Int64, subkind String, amount Decimal(38, 4), unit_price Decimal(38, 9), earned Decimal(38, 4)'`
		want := l.SQL(row + `charges ORDER BY 1`)
		for format, name := range map[export.Format]string{export.CSV: "CSVWithNames" + columns, export.JSONLines: "JSONEachRow" + columns, export.Parquet: "Parquet"} {
			file, _ := write(t, l, export.Options{Format: format})
			load(l, name, file)
			l.Want(row+`exported ORDER BY 1`, want)
		}
	})

	t.Run("the journal earns what was paid, and leaves no liability", func(t *testing.T) {
		file, _ := write(t, l, export.Options{Format: export.Journal, Company: export.Company{Accounts: export.Accounts{Prepaid: "2400"}}})
		load(l, `CSVWithNames, 'journal_id String, date String, account String, debit Decimal(18, 2), credit Decimal(18, 2), tenant String'`, file)
		l.Want(`SELECT countIf(balance != 0) FROM (SELECT sum(debit - credit) AS balance FROM exported GROUP BY journal_id)`, "0")
		const balances = `SELECT tenant, account, toString(sum(credit - debit)) FROM exported WHERE date <= 'DAY' GROUP BY ALL ORDER BY ALL`
		const globex = "globex Assets:Receivable -9.9; globex Revenue:Discounts -1.1; globex Revenue:Usage 11"
		l.Want(strings.Replace(balances, "DAY", "2026-03-31", 1), "acme 2400 62.67; acme Assets:Receivable -90; acme Revenue:Usage 27.33; "+globex)
		l.Want(strings.Replace(balances, "DAY", "2026-05-03", 1),
			"acme 2400 0; acme Assets:Receivable -90; acme Revenue:Expired 48; acme Revenue:Usage 42; "+globex)
	})

	t.Run("FOCUS spreads a purchase over its use", func(t *testing.T) {
		file, _ := write(t, l, export.Options{Format: export.FOCUS})
		if bytes.Contains(file, []byte(",=order")) {
			t.Error("a grant's id is a formula")
		}
		load(l, `CSVWithNames, 'BilledCost Decimal(18, 2), EffectiveCost Decimal(18, 2), ChargeCategory String, x_Subkind String,
			ConsumedQuantity Float64, ConsumedUnit String'`, file)
		l.Want(`SELECT x_Subkind, ChargeCategory, toString(sum(BilledCost)), toString(sum(EffectiveCost)), toInt64(sum(ConsumedQuantity)), max(ConsumedUnit)
			FROM exported GROUP BY ALL ORDER BY ALL`,
			"allowance Credit -5 -5 0; discount Credit -1.1 -1.1 0; expiry Usage 0 48 0 Units; grant Usage -40 2 3 Units; markup Usage 1 1 0 Units; "+
				"purchase Purchase 90 0 0; term Usage 60 60 24000070 Input Tokens; waived Credit -5 -5 0")
	})

	t.Run("the files tie out", func(t *testing.T) {
		for _, format := range []export.Format{export.CSV, export.JSONLines, export.FOCUS} {
			file, control := write(t, l, export.Options{Format: format})
			summary, err := tieout.Run(t.Context(), l.Store, bytes.NewReader(file), tieout.Options{Name: "file"}, func(d tieout.Difference) { t.Errorf("%s: %+v", format, d) })
			if err != nil || summary.Matched != control.Rows {
				t.Errorf("%s: %+v of %d rows, and error %v", format, summary, control.Rows, err)
			}
		}
	})
}
