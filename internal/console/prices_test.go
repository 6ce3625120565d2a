package console

import (
	"fmt"
	"strings"
	"testing"

	"quotaledger/policy"
)

func TestAViewerSeesEveryChangeButItsPrices(t *testing.T) {
	before, err := policy.Parse("before", []byte(`
meters: {cost: {currency: USD, sum: [{meter: tokens, price: 777}]}}
plans:
  pro: {currency: USD, fee: 7771, limits: {daily: {quota: 100/day, overage: {max: 20, price: 7772}}}}
`))
	if err != nil {
		t.Fatal(err)
	}
	after, err := policy.Parse("after", []byte(`
meters: {cost: {currency: USD, sum: [{meter: tokens, price: 7773}, {meter: images, price: 7774}]}}
plans:
  pro:
    currency: USD
    fee: 7775
    limits:
      daily: {quota: 100/day, overage: {max: 30, price: {amount: 7776, per: 1000}}}
      burst: {rate: 5/second}
      monthly: {quota: 900/month, overage: {max: 40, price: {graduated: [{up_to: 10, unit: 7777}, {unit: 7778}]}}, alerts: [80]}
  team: {currency: USD, fee: 7779, minimum: 77710, headers: none}
`))
	if err != nil {
		t.Fatal(err)
	}
	seen := fmt.Sprint(shown(policy.Diff(before, after), withoutPrices))
	for _, want := range []string{"{rate: 5/second}", "{max: 30, price: (for finance)}", "quota: 900/month", "alerts: [80]", "fee: (for finance), minimum: (for finance), headers"} {
		if !strings.Contains(seen, want) || strings.Contains(seen, "777") {
			t.Errorf("want %q and no price in %s", want, seen)
		}
	}
}
