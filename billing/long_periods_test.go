package billing_test

import (
	"testing"

	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/policy"
)

const longPlans = `
plans:
  starter:
    currency: USD
    fee: 31
    minimum: 40
    limits: {calls: {quota: 100/month, overage: {price: {graduated: [{up_to: 100, unit: 1}, {unit: 0.1}]}}}}
  team: {extends: starter, period: quarter, fee: 90, minimum: 270, negotiable: {discount: 25%}}
  annual: {extends: team, period: year, fee: 365, minimum: 0}
`

// Tenants whose names start alike have the same history, and differ in when it became known.
func TestLongPeriodsFollowTheFacts(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-01-01", longPlans).KeepRecording()
	set := func(tenant, at string, r policy.TenantRecord) {
		r.Tenant, r.At = tenant, bt.At(at)
		l.AddRecord(r, true)
	}
	deal := policy.TenantRecord{Discount: policy.Discount{ID: "deal", Percent: 100_000, Expires: bt.At("2026-03-01")}}
	for tenant, plan := range map[string]string{
		"quarter": "team", "quarter-late": "starter", "months": "starter", "months-late": "team",
		"deal": "annual", "deal-late": "annual", "upgrade": "team",
	} {
		l.SetPlan(tenant, plan, "2026-01-01")
	}
	set("deal", "2026-02-01", deal)
	enforcer := l.Enforcer()
	for _, tenant := range []string{"quarter", "quarter-late", "months", "months-late", "deal", "deal-late"} {
		enforcer.Use(tenant, "2026-01-10", 200).Use(tenant, "2026-02-10", 200)
	}
	enforcer.Record()
	l.Close("2026-03-05")
	l.Age()

	// Two closed months turn out to be part of a quarter. A change of period ends the open one after the fact.
	l.SetPlan("quarter-late", "team", "2026-01-01")
	l.SetPlan("upgrade", "annual", "2026-03-06")
	set("deal", "2026-03-06", policy.TenantRecord{Status: policy.Closed})
	set("deal-late", "2026-03-06", policy.TenantRecord{Status: policy.Closed})
	l.Close("2026-03-07")
	const periods = `SELECT toString(first_day), toString(last_day), toString(toDecimal64(total, 2)) FROM postings FINAL WHERE tenant = `
	const inOrder = ` ORDER BY period_start, revision`
	l.Want(periods+`'upgrade'`+inOrder, "2026-01-01 2026-02-28 177")
	l.Want(periods+`'quarter-late'`+inOrder,
		"2026-01-01 2026-01-31 131; 2026-01-01 2026-01-31 0; 2026-02-01 2026-02-28 131; 2026-02-01 2026-02-28 -85")
	l.Close("2026-04-02")

	// A closed quarter turns out to be three months, and a closed period gets a discount.
	l.SetPlan("months-late", "starter", "2026-01-01")
	set("deal-late", "2026-02-01", deal)
	l.Close("2026-04-03")
	l.Want(periods+`'months-late'`+inOrder, "2026-01-01 2026-03-31 270; 2026-01-01 2026-03-31 32")
	l.Want(periods+`'deal-late'`+inOrder, "2026-01-01 2026-03-31 174; 2026-01-01 2026-03-31 -3.8")
	l.Want(`SELECT tenant, toString(toDecimal64(sum(total), 2)) FROM postings FINAL WHERE tenant != 'upgrade' GROUP BY tenant ORDER BY tenant`,
		"deal 170.2; deal-late 170.2; months 302; months-late 302; quarter 270; quarter-late 270")
	l.Verified()
}
