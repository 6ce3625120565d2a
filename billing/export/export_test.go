package export_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"quotaledger/billing/books"
	"quotaledger/billing/export"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/ledger/money"
)

func write(t *testing.T, l *bt.Ledger, o export.Options) ([]byte, export.Control) {
	t.Helper()
	var file bytes.Buffer
	control, err := export.Write(t.Context(), l.Store, &file, o)
	bt.Must(t, err)
	return file.Bytes(), control
}

// load has ClickHouse read a file into the table `exported`.
func load(l *bt.Ledger, format string, file []byte) {
	l.Exec(fmt.Sprintf(`CREATE OR REPLACE TABLE exported ENGINE = Memory AS SELECT * FROM format(%s, unhex('%x'))
		SETTINGS schema_inference_make_columns_nullable = 0`, format, file))
}

func totals(c export.Control) string {
	text := fmt.Sprint(c.Rows, " rows")
	for _, t := range c.Totals {
		text += fmt.Sprintf("; %s %d %s", t.Currency, t.Rows, t.Amount)
		if t.Debit != nil {
			text += fmt.Sprintf(" %s %s", t.Debit, t.Credit)
		}
	}
	return text
}

func TestExports(t *testing.T) {
	l := bt.BilledMarch(t)

	t.Run("each has its totals, and the same bytes again", func(t *testing.T) {
		for _, format := range export.Formats() {
			want := "9 rows; JPY 1 10000; USD 8 1175.50"
			if format == export.Journal {
				want = "13 rows; JPY 2 10000 10000 10000; USD 11 1175.50 1320.50 1320.50"
			}
			file, control := write(t, l, export.Options{Format: format})
			if got := totals(control); got != want || control.SHA256 != fmt.Sprintf("%x", sha256.Sum256(file)) {
				t.Errorf("%s: got %s with digest %s, want %s", format, got, control.SHA256, want)
			}
			if bytes.Contains(bytes.ToLower(file), []byte("subkind")) {
				t.Errorf("%s has columns that no line needs", format)
			}
			l.Exec(`OPTIMIZE TABLE postings FINAL`)
			if again, _ := write(t, l, export.Options{Format: format}); !bytes.Equal(file, again) {
				t.Errorf("%s: a second export differs", format)
			}
		}
	})

	t.Run("ClickHouse reads the charges view back from the files", func(t *testing.T) {
		const row = `SELECT line_id, trimLeft(tenant, ''''), toString(parseDateTime64BestEffort(toString(period_start), 6, 'UTC')), kind, item,
			plan, limit_name, price, reference, units, toString(toDecimal128(toString(amount), 4)), currency, policy_version, event_id, adjusts FROM `
		want := l.SQL(row + `charges ORDER BY 1`)
		for format, name := range map[export.Format]string{export.CSV: "CSVWithNames", export.JSONLines: "JSONEachRow", export.Parquet: "Parquet"} {
			file, _ := write(t, l, export.Options{Format: format})
			load(l, name, file)
			l.Want(row+`exported ORDER BY 1`, want)
		}
	})

	t.Run("no name becomes a formula", func(t *testing.T) {
		for _, format := range []export.Format{export.CSV, export.FOCUS, export.Journal} {
			file, _ := write(t, l, export.Options{Format: format, Company: export.Company{Provider: "@us"}})
			rows, err := csv.NewReader(bytes.NewReader(file)).ReadAll()
			bt.Must(t, err)
			for _, row := range rows {
				for _, cell := range row {
					if _, notNumber := money.Parse(cell); notNumber != nil && cell != "" && strings.Contains("=+-@", cell[:1]) {
						t.Errorf("%s: %q", format, cell)
					}
				}
			}
			if !bytes.Contains(file, []byte(",'=1+1,")) {
				t.Errorf("%s lacks the tenant =1+1", format)
			}
		}
	})

	t.Run("each journal entry balances", func(t *testing.T) {
		file, _ := write(t, l, export.Options{Format: export.Journal, Company: export.Company{Accounts: export.Accounts{Receivable: "AR"}}})
		load(l, `CSVWithNames, 'journal_id String, date String, account String, debit Decimal(18, 2), credit Decimal(18, 2), tenant String'`, file)
		l.Want(`SELECT count(), countIf(balance != 0) FROM (SELECT sum(debit - credit) AS balance FROM exported GROUP BY journal_id)`, "4 0")
		l.Want(`SELECT date, account, toString(debit), toString(credit) FROM exported WHERE tenant = 'acme'`,
			"2026-03-31 AR 194 0; 2026-03-31 Revenue:Fees 0 49; 2026-03-31 Revenue:Usage 0 150; 2026-03-31 Revenue:Adjustments 5 0; "+
				"2026-04-03 AR 0 70; 2026-04-03 Revenue:Usage 70 0")
	})

	t.Run("selections", func(t *testing.T) {
		var march, april books.Month
		bt.Must(t, march.Set("2026-03"))
		bt.Must(t, april.Set("2026-04"))
		beforeLate := books.Selection{Tenant: "acme"}
		beforeLate.Posted.End = bt.At("2026-04-03")
		for want, s := range map[string]books.Selection{
			"4 rows; USD 4 124.00": {Tenant: "acme", Month: march}, "3 rows; USD 3 194.00": beforeLate, "0 rows": {Month: april},
		} {
			if _, control := write(t, l, export.Options{Format: export.Parquet, Selection: s}); totals(control) != want {
				t.Errorf("%+v: got %s, want %s", s, totals(control), want)
			}
		}
	})

	t.Run("a run of months", func(t *testing.T) {
		for months, want := range map[[2]string]string{
			{"2026-01", "2026-03"}: "4 rows; USD 4 124.00", {"2026-03", "2026-12"}: "4 rows; USD 4 124.00", {"2026-01", "2026-02"}: "0 rows", {"2026-04", "2026-12"}: "0 rows",
		} {
			s := books.Selection{Tenant: "acme"}
			bt.Must(t, errors.Join(s.Month.Set(months[0]), s.Through.Set(months[1])))
			if _, control := write(t, l, export.Options{Format: export.CSV, Selection: s}); totals(control) != want {
				t.Errorf("%s: got %s, want %s", months, totals(control), want)
			}
		}
	})

	t.Run("a failed export leaves the last file", func(t *testing.T) {
		dir := t.TempDir()
		path := filepath.Join(dir, "march.csv")
		control, err := export.WriteFile(t.Context(), l.Store, path, export.Options{Format: export.CSV})
		bt.Must(t, err)
		l.Exec(`ALTER TABLE postings UPDATE total = total + 1 WHERE tenant = 'tokyo' SETTINGS mutations_sync = 1`)
		if _, err := export.WriteFile(t.Context(), l.Store, path, export.Options{Format: export.FOCUS}); err == nil || !strings.Contains(err.Error(), "edited") {
			t.Errorf("exported an edited row: %v", err)
		}
		file, err := os.ReadFile(path)
		bt.Must(t, err)
		text, err := os.ReadFile(path + export.ControlSuffix)
		bt.Must(t, err)
		var saved export.Control
		bt.Must(t, json.Unmarshal(text, &saved))
		if left, _ := os.ReadDir(dir); len(left) != 2 || saved.SHA256 != fmt.Sprintf("%x", sha256.Sum256(file)) || totals(saved) != totals(control) {
			t.Errorf("left %v, with the control file %s", left, text)
		}
	})
}
