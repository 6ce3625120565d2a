package tenants_test

import (
	"math/rand/v2"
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
		{"1.23457E+15,pro,,,", "a spreadsheet has rounded"},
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

// set makes a change as a command does, and returns its record and whether it was written.
func set(t *testing.T, c *tenants.Changes, r policy.TenantRecord, at string) (policy.TenantRecord, bool) {
	t.Helper()
	next := tenants.Changes{History: c.History, Now: c.Now, Unused: c.Unused}
	r, err := next.Add(r, at, tenants.Discount{})
	if err == nil && len(next.Records) > 0 {
		err = c.History.AddRecord(next.Records[0])
	}
	if err != nil {
		t.Fatal(err)
	}
	return r, len(next.Records) > 0
}

func TestTheLastChangeForAnInstantWinsAndItsRepeatWritesNothing(t *testing.T) {
	c, random := newChanges(t), rand.New(rand.NewPCG(1, 1))
	for i := range 60 {
		change := policy.TenantRecord{Tenant: "acme", Plan: []string{"pro", "free"}[random.IntN(2)], BillingDay: random.IntN(3)}
		r, _ := set(t, c, change, "2026-03-01")
		if state, _ := c.History.Tenant("acme", r.At); state.Plan != change.Plan || change.BillingDay != 0 && state.BillingDay != change.BillingDay {
			t.Fatalf("change %d, to %+v, left %+v", i, change, state)
		}
		if _, written := set(t, c, change, "2026-03-01"); written {
			t.Fatalf("change %d was written twice", i)
		}
	}
}

func TestOnlyATenantWithoutUsageGetsItsCalendarAtOnce(t *testing.T) {
	yes, no := func(string) bool { return true }, func(string) bool { return false }
	for _, row := range []struct {
		name, tenant string
		unused       func(string) bool
		// starts is empty for at once.
		starts string
	}{
		{"never had a plan, no ledger", "newcomer", nil, ""},
		{"no usage", "acme", yes, ""},
		{"usage", "acme", no, "2026-07-01"},
		{"no ledger", "acme", nil, "2026-07-01"},
	} {
		c := newChanges(t)
		c.Now, c.Unused = now.Add(240*time.Hour), row.unused
		set(t, c, policy.TenantRecord{Tenant: "acme", Plan: "pro"}, "2026-06-01")
		for range 2 {
			r, _ := set(t, c, policy.TenantRecord{Tenant: row.tenant, Plan: "pro", BillingDay: 15}, "2026-06-01")
			start, waits := c.History.CalendarStart(r)
			open := c.History.Period(row.tenant, c.Now).Start
			if waits != (row.starts != "") || waits != (open == now) || waits && start.Time().Format(time.DateOnly) != row.starts {
				t.Errorf("%s: the open period is from %s, and the billing day starts at %s", row.name, open, start)
			}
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
	if _, err := c.Add(policy.TenantRecord{Tenant: "listed", Plan: "gold"}, "2026-05-01", tenants.Discount{}); err == nil || !strings.Contains(err.Error(), `no plan "gold"`) {
		t.Errorf("got %v", err)
	}
	for tenant, at := range map[string]string{"listed": "2026-05-31", "newcomer": "2026-05-01"} {
		if _, err := c.Add(policy.TenantRecord{Tenant: tenant, Plan: "gold"}, at, tenants.Discount{}); err != nil {
			t.Errorf("%s at %s: %v", tenant, at, err)
		}
	}
}
