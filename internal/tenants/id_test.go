package tenants_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/refusal"
	"quotaledger/internal/tenants"
	"quotaledger/policy"
)

func TestAChangeWithAnIDIsMadeOnceWhateverFollows(t *testing.T) {
	for _, at := range []string{"", "2026-03-01", "2026-09-01"} {
		c := newChanges(t)
		set(t, c, policy.TenantRecord{Tenant: "acme", Plan: "free"}, "2026-01-01")
		upgrade := policy.TenantRecord{Tenant: "acme", Plan: "Pro", ID: "order-7"}
		first, written := set(t, c, upgrade, at)
		if !written || first.ID != "order-7" {
			t.Fatalf("at %q: the change gave %+v", at, first)
		}
		c.Now = c.Now.Add(time.Hour)
		set(t, c, policy.TenantRecord{Tenant: "acme", Plan: "free"}, at)

		again := tenants.Changes{History: c.History, Now: c.Now.Add(time.Hour)}
		r, err := again.Add(upgrade, at, tenants.Discount{})
		if err != nil || r != first || len(again.Records) > 0 || !strings.Contains(strings.Join(again.Warnings, " "), "a later record has replaced this one") {
			t.Errorf("at %q: its repeat gave %+v, %v and %q, and wrote %v", at, r, err, again.Warnings, again.Records)
		}
		if _, err := again.Add(policy.TenantRecord{Tenant: "acme", Plan: "free", ID: "order-7"}, at, tenants.Discount{}); !errors.Is(err, refusal.ErrIDTaken) {
			t.Errorf("at %q: another plan with its id gave %v", at, err)
		}
		if _, err := again.Add(upgrade, "2026-02-02", tenants.Discount{}); !errors.Is(err, refusal.ErrIDTaken) {
			t.Errorf("at %q: another date with its id gave %v", at, err)
		}

		upgrade.ID = "order-8"
		r, _ = set(t, c, upgrade, at)
		if state, _ := c.History.Tenant("acme", r.At); state.Plan != "pro" || state.ID != "" {
			t.Errorf("at %q: with a new id, the tenant is %+v", at, state)
		}
		if _, written := set(t, c, policy.TenantRecord{Tenant: "globex", Plan: "free", ID: "order-7"}, at); !written {
			t.Errorf("at %q: another tenant could not use the id", at)
		}
	}
}

func TestAChangeThatChangesNothingStillTakesItsID(t *testing.T) {
	c := newChanges(t)
	set(t, c, policy.TenantRecord{Tenant: "acme", Plan: "free", Status: policy.Active}, "2026-01-01")
	resume := policy.TenantRecord{Tenant: "acme", Status: policy.Active, ID: "paid-1"}
	set(t, c, resume, "")
	c.Now = c.Now.Add(time.Hour)
	set(t, c, policy.TenantRecord{Tenant: "acme", Status: policy.Suspended}, "")
	if _, written := set(t, c, resume, ""); written {
		t.Error("an old request lifted a new suspension")
	}
}

func TestAnIDCoversADiscountAndAChangeOfZone(t *testing.T) {
	c := newChanges(t)
	set(t, c, policy.TenantRecord{Tenant: "acme", Plan: "free", Timezone: "Asia/Tokyo"}, "2026-01-01")
	deal, discount := policy.TenantRecord{Tenant: "acme", Plan: "pro", ID: "deal"}, tenants.Discount{Percent: "0%"}
	first, err := c.Try(deal, "2026-09-01", discount)
	if err != nil {
		t.Fatal(err)
	}
	set(t, c, policy.TenantRecord{Tenant: "acme", Plan: "free"}, "2026-09-01")
	set(t, c, policy.TenantRecord{Tenant: "acme", Timezone: "America/New_York"}, "")

	again := tenants.Changes{History: c.History, Now: c.Now}
	if r, err := again.Add(deal, "2026-09-01", discount); err != nil || r != first || len(again.Records) > 0 {
		t.Errorf("its repeat gave %+v and %v, and wrote %v", r, err, again.Records)
	}
	for at, other := range map[string]tenants.Discount{"2026-09-01": {Percent: "5%"}, "2026-09-01 00:00": {}, "2026-09-02": discount} {
		if _, err := again.Add(deal, at, other); !errors.Is(err, refusal.ErrIDTaken) {
			t.Errorf("%+v from %s gave %v", other, at, err)
		}
	}
}

func TestOfChangesThatRaceForAnIDOnlyTheFirstCounts(t *testing.T) {
	before := newChanges(t).History
	log := before.Clone()
	for i, want := range []struct {
		plan    string
		written int
		err     error
	}{{"pro", 1, nil}, {"pro", 0, nil}, {"free", 0, refusal.ErrIDTaken}} {
		c := tenants.Changes{History: before, Now: now.Add(time.Duration(i) * time.Second)}
		r, err := c.Add(policy.TenantRecord{Tenant: "acme", Plan: want.plan, ID: "x"}, "", tenants.Discount{})
		if err = errors.Join(err, log.AddRecord(r)); err != nil {
			t.Fatal(err)
		}
		if r, err = c.Recheck(log); !errors.Is(err, want.err) || len(c.Records) != want.written || r.At != now {
			t.Errorf("change %d gave %+v and %v, and wrote %v", i, r, err, c.Records)
		}
	}
	if records := log.Records("acme"); len(records) != 1 || records[0].Plan != "pro" {
		t.Errorf("the tenant has %+v", records)
	}
}

func TestAnIDNeedsTextAndAChange(t *testing.T) {
	for want, r := range map[string]policy.TenantRecord{"nothing is set": {Tenant: "listed", ID: "x"}, "is blank": {Tenant: "listed", Plan: "pro", ID: " "}} {
		if _, err := newChanges(t).Add(r, "", tenants.Discount{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
