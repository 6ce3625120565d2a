package rating_test

import (
	"fmt"
	"strings"
	"testing"

	"quotaledger/billing/rating"
	"quotaledger/policy"
)

func TestDiscounts(t *testing.T) {
	p, err := policy.Parse("policy.yaml", []byte(`
plans:
  pro:
    currency: USD
    fee: 100
    limits:
      graduated: {quota: 0/month, overage: {price: {graduated: [{up_to: 10, unit: 0}, {unit: 2, flat: 5}]}}}
      volume: {quota: 0/month, overage: {price: {volume: [{up_to: 10, unit: 3}, {unit: 1}]}}}
      packages: {quota: 0/month, overage: {price: {package: {size: 10, amount: 4}}}}
      a: {quota: 0/month, overage: {price: 0.005}}
      b: {quota: 0/month, overage: {price: 0.005}}
      c: {quota: 0/month, overage: {price: 0.004}}
      d: {quota: 0/month, overage: {price: 0.004}}
  committed: {extends: pro, minimum: 95}
`))
	if err != nil {
		t.Fatal(err)
	}
	none, tenth := policy.Discount{}, policy.Discount{ID: "x", Percent: 100_000}
	half, capped := policy.Discount{ID: "y", Percent: 500_000}, policy.Discount{ID: "y", Percent: 200_000}
	free, alsoFree := policy.Discount{ID: "f", Percent: 1_000_000}, policy.Discount{ID: "g", Percent: 1_000_000}
	days := func(plan string, count int, d policy.Discount) rating.Days {
		return rating.Days{Plan: p.Plan(plan), Count: count, Of: 30, Discount: d}
	}
	var since policy.Instant
	used := func(limit string, units int64, d policy.Discount) rating.Usage {
		since++
		return rating.Usage{
			Limit: p.Limit("pro", "", limit), Currency: "USD", Discount: d,
			Terms: policy.Terms{Plan: "pro", Since: since}, Split: policy.Split{Overage: units},
		}
	}
	for name, c := range map[string]struct {
		in   rating.Input
		want string
	}{
		"each has its own line, and fees stay whole": {
			rating.Input{Days: []rating.Days{days("pro", 10, none), days("pro", 10, tenth), days("pro", 10, half)}},
			"fee 100.00; x 10% off -3.33; y 50% off -16.67",
		},
		"as far as each plan allows": {
			rating.Input{Days: []rating.Days{days("pro", 15, half), days("pro", 15, capped)}}, "fee 100.00; y up to 50% off -35.00",
		},
		"before the minimum": {rating.Input{Days: []rating.Days{days("committed", 30, tenth)}}, "fee 100.00; x 10% off -10.00; minimum 5.00"},
		"units keep their tiers": {
			rating.Input{Usage: []rating.Usage{used("graduated", 10, none), used("graduated", 5, half), used("graduated", 5, none)}},
			"overage 25.00; y 50% off -7.50",
		},
		"the whole period picks the volume tier": {
			rating.Input{Usage: []rating.Usage{used("volume", 8, half), used("volume", 12, none)}}, "overage 20.00; y 50% off -4.00",
		},
		"a package belongs to its first unit": {
			rating.Input{Usage: []rating.Usage{used("packages", 1, none), used("packages", 9, half)}}, "overage 4.00",
		},
		"all off leaves nothing": {
			rating.Input{Usage: []rating.Usage{used("a", 1, free), used("b", 1, free)}}, "overage 0.01; overage 0.01; f 100% off -0.02",
		},
		"never below nothing": {
			rating.Input{Usage: []rating.Usage{used("c", 1, free), used("d", 1, free), used("d", 5, alsoFree)}},
			"overage 0.00; overage 0.02; f 100% off -0.01; g 100% off -0.01",
		},
		"a refund is discounted as its units were": {
			rating.Input{Revised: []rating.Revision{{Before: []rating.Usage{used("volume", 8, half)}, After: []rating.Usage{used("volume", 6, half)}}}},
			"overage -6.00; y 50% off 3.00",
		},
	} {
		var lines []string
		for _, l := range rating.Rate(c.in) {
			label := string(l.Kind)
			if l.Kind == "credit" && l.Subkind == "discount" {
				label = l.Reference + " " + l.Price
			}
			lines = append(lines, fmt.Sprint(label, " ", l.Amount))
		}
		if got := strings.Join(lines, "; "); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}
