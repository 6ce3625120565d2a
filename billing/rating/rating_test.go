package rating_test

import (
	"testing"

	"quotaledger/billing/rating"
	"quotaledger/policy"
)

func parse(t *testing.T, document string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(document))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestPrices(t *testing.T) {
	const tiers = "[{up_to: 10, unit: 3, flat: 100}, {up_to: 20, unit: 2, flat: 10}, {unit: 1}]"
	for _, c := range []struct {
		plan, limit string
		used        int64
		want        string
	}{
		{"currency: USD, fee: 49", "overage: {price: 0.002}", 1005, "51.00"},
		{"currency: USD", "overage: {price: {amount: 0.30, per: 1000000}}", 2_500_005, "0.75"},
		{"currency: USD", "overage: {price: {package: {size: 100, amount: 5}}}", 105, "5.00"},
		{"currency: USD", "overage: {price: {package: {size: 100, amount: 5}}}", 106, "10.00"},
		{"currency: USD", "overage: {price: {graduated: " + tiers + "}}", 5, "0.00"},
		{"currency: USD", "overage: {price: {graduated: " + tiers + "}}", 15, "130.00"},
		{"currency: USD", "overage: {price: {graduated: " + tiers + "}}", 30, "165.00"},
		{"currency: USD", "overage: {price: {graduated: " + tiers + ", basis: used}}", 30, "155.00"},
		{"currency: USD", "overage: {price: {volume: " + tiers + "}}", 15, "130.00"},
		{"currency: USD", "overage: {price: {volume: " + tiers + "}}", 16, "32.00"},
		{"currency: USD", "overage: {price: {volume: " + tiers + ", basis: used}}", 15, "30.00"},
		{"currency: USD", "borrow: {max: 3, settle: repay}, overage: {price: 1}", 10, "2.00"},
		{"currency: USD", "borrow: {max: 3, settle: bill, price: 0.5}, overage: {price: 1}", 10, "3.50"},
		{"currency: USD", "overage: {max: 2, price: 1}", 10, "2.00"},
		{"currency: USD", "overage: {max: 2, price: 1}, excess: bill", 10, "5.00"},
		{"currency: USD, fee: 10, minimum: 100", "overage: {price: 1}", 10, "100.00"},
		{"currency: USD, fee: 10, minimum: 100", "overage: {price: 1}", 105, "110.00"},
		{"currency: USD", "overage: {price: 0.005}", 6, "0.01"},
		{"currency: USD", "overage: {price: 0.1}", 1_000_000_000_000_000, "99999999999999.50"},
		{"currency: JPY", "overage: {price: 0.5}", 8, "2"},
		{"currency: KWD", "overage: {price: 0.0005}", 8, "0.002"},
	} {
		p := parse(t, "plans: {pro: {"+c.plan+", limits: {calls: {quota: 5/month, "+c.limit+"}}}}")
		quote, err := rating.NewQuote(p, "pro", "", map[string]int64{"calls": c.used})
		if err != nil || quote.Total.String() != c.want {
			t.Errorf("%s, %s, %d used: got %s and error %v, want %s", c.plan, c.limit, c.used, quote.Total, err, c.want)
		}
	}
}

func TestUnitsKeepTheirPlaceInTheTiersThroughAChangeOfPlan(t *testing.T) {
	p := parse(t, `
plans:
  old: {currency: USD, limits: {calls: {quota: 0/month, overage: {price: {graduated: [{up_to: 10, unit: 4}, {unit: 2}]}}}}}
  new: {currency: USD, limits: {calls: {quota: 0/month, overage: {price: {graduated: [{up_to: 10, unit: 3}, {unit: 1}]}}}}}
`)
	under := func(plan string, since policy.Instant, units int64) rating.Usage {
		return rating.Usage{
			Limit: p.Limit(plan, "", "calls"), Currency: "USD", Terms: policy.Terms{Since: since, Plan: plan}, Split: policy.Split{Overage: units},
		}
	}
	lines := rating.Rate(rating.Input{Usage: []rating.Usage{under("new", 2, 7), under("old", 1, 8)}})
	if len(lines) != 2 || lines[0].Amount.String() != "32.00" || lines[1].Amount.String() != "11.00" {
		t.Errorf("got %+v, want 8 × 4, then 2 × 3 + 5 × 1", lines)
	}
}

func TestTiersGoOnAfterASpellOnAMoneyMeter(t *testing.T) {
	p := parse(t, `
meters:
  cost: {currency: USD, sum: [{meter: requests, price: 1}]}
plans:
  units: {currency: USD, negotiable: {discount: 50%}, limits: {calls: {quota: 0/day, overage: {price: {graduated: [{up_to: 10, unit: 4}, {unit: 2}]}}}}}
  money: {currency: USD, limits: {calls: {quota: 0/day, meter: cost, overage: {}}}}
`)
	under := func(plan string, since policy.Instant, units int64) rating.Usage {
		return rating.Usage{
			Limit: p.Limit(plan, "", "calls"), Currency: "USD", Terms: policy.Terms{Since: since, Plan: plan}, Split: policy.Split{Overage: units},
		}
	}
	usage := []rating.Usage{under("units", 1, 8), under("money", 2, 5_000_000_000), under("units", 3, 7)}
	if total := rating.Total(rating.Rate(rating.Input{Usage: usage}), "USD"); total.String() != "55.00" {
		t.Errorf("got %s, want 10 × 4 + 5 × 2, and 5.00 of money", total)
	}
	usage[2].Discount = policy.Discount{ID: "deal", Percent: p.Plan("units").MaxDiscount}
	if total := rating.Total(rating.Rate(rating.Input{Usage: usage}), "USD"); total.String() != "46.00" {
		t.Errorf("got %s, want half off only the last 2 × 4 + 5 × 2", total)
	}
}
