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

func TestAnIDNeedsAChangeThatIsNoDiscount(t *testing.T) {
	for want, d := range map[string]tenants.Discount{"nothing is set": {}, "cannot go with a discount": {Percent: "0%"}} {
		if _, err := newChanges(t).Add(policy.TenantRecord{Tenant: "listed", ID: "x"}, "", d); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
