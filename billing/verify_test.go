package billing_test

import (
	"strings"
	"testing"

	"quotaledger/billing"
	bt "quotaledger/billing/internal/billingtest"
)

func TestVerifyCatchesEdits(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", borrowing)
	row := bt.Call{Tenant: "acme", At: bt.At("2026-03-03 10:00"), Units: 7, Row: "r1"}
	enforcer := l.Enforcer()
	enforcer.Use("acme", "2026-03-02 10:00", 100).Use("acme", "2026-03-02 11:00", 30).Use("acme", "2026-04-02", 1).Record()
	l.Import("2026-03-03", "2026-03-04").Call(row).Call(row).Close()
	l.Close("2026-05-01")
	// What comes after a close is outside its ranges, even a repeat that takes the place of a row within them.
	row.At, row.Units = bt.At("2026-03-03 09:00"), 9
	enforcer.Use("acme", "2026-03-02 12:00", 5).Record()
	l.Import("2026-03-03", "2026-03-04").Call(row).Close()
	l.Verified()
	l.Close("2026-05-02")
	l.Want(`SELECT number, revision, toString(total) FROM postings FINAL ORDER BY 1, 2`, "1 1 50; 1 2 0.5; 2 1 49")
	l.Verified()

	for _, c := range []struct{ table, edit, want string }{
		{"postings", `UPDATE line_amounts = arrayMap(a -> a + 1, line_amounts) WHERE revision = 1`, "close: its row no longer gives its digest"},
		{"postings", `UPDATE total = toDecimal128('0.5001', 4) WHERE revision = 2`, "adjustment 1: its row no longer gives its digest"},
		{"postings", `DELETE WHERE number = 1 AND revision = 1`, "does not chain to the tenant's previous close"},
		{"postings", `DELETE WHERE number = 2`, "was emitted, but its row was edited or removed"},
		{"statement_revisions", `UPDATE overage = 0 WHERE overage = 10`, "was emitted, but its row was edited or removed"},
		{"entry_charges", `UPDATE units = 29 WHERE units = 30`, "no longer add up"},
		{"entry_charges", `DELETE WHERE units = 5`, "adjustment 1: the entries in its ranges no longer add up"},
	} {
		l.Exec(`CREATE TABLE kept ENGINE = Memory AS SELECT * FROM ` + c.table)
		l.Exec(`ALTER TABLE ` + c.table + ` ` + c.edit + ` SETTINGS mutations_sync = 1`)
		differences, err := billing.Verify(t.Context(), l.Store)
		bt.Must(t, err)
		if !strings.Contains(strings.Join(differences, "\n"), c.want) {
			t.Errorf("%s: got %q, want %q", c.edit, differences, c.want)
		}
		l.Exec(`TRUNCATE TABLE ` + c.table)
		l.Exec(`INSERT INTO ` + c.table + ` SELECT * FROM kept`)
		l.Exec(`DROP TABLE kept`)
	}
	l.Verified()
}
