package tenants_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/tenants"
	"quotaledger/policy"
)

func TestDiscountsAreCheckedRepeatedAndUndone(t *testing.T) {
	p, err := policy.Parse("policy.yaml", []byte("plans: {free: {}, lite: {negotiable: {discount: 5%}}, pro: {negotiable: {discount: 25%}}}"))
	if err != nil {
		t.Fatal(err)
	}
	history := policy.NewHistory(policy.PrivateKey{})
	if err := history.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p}); err != nil {
		t.Fatal(err)
	}
	// Each row is loaded by itself, a minute after the one before. The answer ends with the discount then in force.
	for i, step := range []struct{ row, want string }{
		{",2026-03-01,10%,,", `tenant "acme" has no plan`},
		{"pro,2026-01-01,,,", "1 written, 0% "},
		{",2026-03-01,25.01%,,", `the plan "pro" allows at most 25%`},
		{",2026-03-01,0.1,,", "is not a percentage"},
		{",2026-03-01,-5%,,", "is not a percentage"},
		{",2026-03-01,1.00001%,,", "at most four decimals"},
		{",2026-03-01,,2027-01-01,", "is not a percentage"},
		{",2026-03-01,10%,2026-02-01,", "must be after the discount's start"},
		{",2026-03-01,10%,1970-01-01,", "discount_expires_at"},
		{",2026-03-01,0%,2027-01-01,", "cannot expire"},
		{",,0%,,", "0 written, 0% "},
		{",2026-03-01,10%,,", "1 written, 10% discount-20260301T000000Z"},
		{",2026-03-01,10%,never,", "0 written, 10% discount-20260301T000000Z"},
		{",,10.0 %,,", "0 written, 10% discount-20260301T000000Z"},
		{",2026-03-01,0%,,", "1 written, 0% "},
		{",2026-03-01,10%,,", "1 written, 10% discount-20260301T000000Z"},
		{",2026-03-01,12%,,d1", "1 written, 12% d1"},
		{",2026-03-01,12%,,d1", "[] 0 written, 12% d1"},
		{",2026-03-01,0%,,", "1 written, 0% "},
		{",2026-03-01,12%,,d1", `replaced, by 0% from 2026-03-01T00:00:00Z; to give it again, give it another id"] 0 written, 0% `},
		{",2026-03-01,12%,,", "1 written, 12% discount-20260301T000000Z"},
		{",2026-03-01,12%,,d2", "1 written, 12% d2"},
		{",,20%,2027-01-01,deal", "1 written, 20% deal"},
		{",,20%,2027-01-01,deal", "[] 0 written, 20% deal"},
		// At its own time, d2 still holds.
		{",2026-03-01,12%,,d2", "[] 0 written, 20% deal"},
		{",,21%,2027-01-01,deal", `"deal" already names another discount`},
		{",2026-04-01,20%,2027-01-01,deal", `"deal" already names another discount`},
		{"lite,,,,", `counts only as 5% from`},
		// A row of `tenant list` loads again, although its plan allows less by now.
		{"lite,,20%,2027-01-01,", "0 written, 20% deal"},
		{"free,,5%,,", `the plan "free" allows at most 0%`},
		{",,0%,,", "1 written, 0% "},
		{",,20%,2027-01-01,deal", `give it another id"] 0 written, 0% `},
		{",2026-05-01,15%,,", "1 written, 0% "},
		{",2026-04-01,5%,,", `lasts only until 2026-05-01T00:00:00Z, when the discount \"discount-20260501T000000Z\", of 15%, takes its place`},
		// This one expires as the next starts, so its first warning is of something else.
		{",2026-04-01,5%,2026-05-01,", `["the discount of \"acme\" is 20%`},
	} {
		c := tenants.Changes{History: history, Now: now.Add(time.Duration(i) * time.Minute)}
		err := c.AddFile(strings.NewReader("tenant,plan,at,discount,discount_expires_at,discount_id\nacme,"+step.row+"\n"), "t.csv")
		state, _ := history.Tenant("acme", c.Now)
		got := fmt.Sprintf("%q %d written, %s %s", c.Warnings, len(c.Records), state.Discount.Percent, state.Discount.ID)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, step.want) {
			t.Errorf("%s gave %s, and not %s", step.row, got, step.want)
		}
	}
}
