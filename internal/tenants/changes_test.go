package tenants_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/tenants"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

var now = policy.InstantOf(time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC))

func newChanges(t *testing.T) *tenants.Changes {
	p, err := policy.Parse("policy.yaml", []byte("plans: {free: {limits: {r: {rate: 1/second}}}, pro: {limits: {r: {rate: 2/second}}}}\ntenants: {listed: {plan: pro}}\n"))
	if err != nil {
		t.Fatal(err)
	}
	history := policy.NewHistory(policy.PrivateKey{})
	if err := history.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p}); err != nil {
		t.Fatal(err)
	}
	return &tenants.Changes{History: history, Now: now}
}

func TestAFileAsASpreadsheetSavesItGivesTheSameRecords(t *testing.T) {
	want := []policy.TenantRecord{
		{Tenant: "acme", At: policy.InstantOf(time.Date(2026, 3, 24, 23, 0, 0, 0, time.UTC)), Plan: "pro", Timezone: "Europe/Paris", BillingDay: 15},
		{Tenant: "listed", At: now, Plan: "pro", Status: policy.Suspended},
	}
	for _, file := range []string{
		"tenant,plan,timezone,billing_day,status,at\nacme,pro,Europe/Paris,15,,2026-03-24T23:00:00Z\nlisted,pro,,,suspended,\n",
		"\ufeffCustomers, March\r\n\r\nTenant;Owner;Plan;Time Zone;Billing Day;Status;Date\r\nacme;Sales;Pro;Europe/Paris;15,0;;25.03.2026\r\n;;;;;;\r\n listed ;;PRO;;;Suspended;\r\n",
	} {
		c := newChanges(t)
		if err := c.AddFile(strings.NewReader(file), "t.csv"); err != nil || !slices.Equal(c.Records, want) {
			t.Errorf("%q gave %v, %v", file, c.Records, err)
		}
		again := tenants.Changes{History: c.History, Now: now.Add(time.Hour)}
		if err := again.AddFile(strings.NewReader(file), "t.csv"); err != nil || len(again.Records) > 0 || again.Unchanged != 2 {
			t.Errorf("a second load gave %v, %v", again.Records, err)
		}
	}
}

func TestANameThatWasKeptFromBeingAFormulaLoadsAsItself(t *testing.T) {
	for _, name := range []string{"@acme", "+15550100", "-x", "=1", "'=1", "''@a", "'tis"} {
		c := newChanges(t)
		err := c.AddFile(strings.NewReader("tenant,plan\n"+sheet.Inert(name)+",pro\n"), "t.csv")
		if err != nil || len(c.Records) != 1 || c.Records[0].Tenant != name {
			t.Errorf("%q gave %v, %v", name, c.Records, err)
		}
	}
}

func TestEveryBadRowIsNamed(t *testing.T) {
	rows := []struct{ text, fault string }{
		{"tenant,plan,billing_day,status,at", ""},
		{"a,,,suspended,2026-02-01", ""},
		{"a,pro,,,2026-01-01", ""},
		{"a,free,,,2026-01-01", "line 3 says something else"},
		{"b,por,,,", `no plan "por"`},
		{"c,pro,0,,", "from 1 to 31"},
		{"d,pro,,paused,", "active, suspended or closed"},
		{"e,pro,,,01/02/2026", "--date-order"},
		{"f,,,,", "nothing is set"},
		{"acne,,,suspended,", `no tenant "acne"`},
	}
	var file string
	var want []string
	for _, row := range rows {
		if file += row.text + "\n"; row.fault != "" {
			want = append(want, row.fault)
		}
	}
	err := newChanges(t).AddFile(strings.NewReader(file), "t.csv")
	if err == nil || !slices.EqualFunc(strings.Split(err.Error(), "\n"), want, strings.Contains) || !strings.HasPrefix(err.Error(), "t.csv:4") {
		t.Errorf("got %v", err)
	}
}

func TestARepeatThatCouldNotTakeEffectIsRefused(t *testing.T) {
	c := newChanges(t)
	for i, plan := range []string{"pro", "free", "pro"} {
		if _, err := c.Add(policy.TenantRecord{Tenant: "acme", Plan: plan}, "2026-07-01"); (err != nil) != (i == 2) {
			t.Errorf("change %d: %v", i, err)
		}
		if err := c.History.AddRecord(c.Records[len(c.Records)-1]); err != nil {
			t.Fatal(err)
		}
	}
}

func TestATenantIsNotMovedToAPlanFromBeforeItExisted(t *testing.T) {
	c := newChanges(t)
	p, err := policy.Parse("policy.yaml", []byte("plans: {pro: {}, gold: {}}\ntenants: {listed: {plan: pro}}\n"))
	if err == nil {
		err = c.History.AddRelease(policy.Release{Version: 2, Effective: now.Add(-24 * time.Hour), Policy: p})
	}
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.Add(policy.TenantRecord{Tenant: "listed", Plan: "gold"}, "2026-05-01"); err == nil || !strings.Contains(err.Error(), `no plan "gold"`) {
		t.Errorf("got %v", err)
	}
	for tenant, at := range map[string]string{"listed": "2026-05-31", "newcomer": "2026-05-01"} {
		if _, err := c.Add(policy.TenantRecord{Tenant: tenant, Plan: "gold"}, at); err != nil {
			t.Errorf("%s at %s: %v", tenant, at, err)
		}
	}
}
