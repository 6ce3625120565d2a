package rating_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"quotaledger/billing/rating"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

const table = `
meters:
  cost:
    currency: USD
    sum:
      - {meter: input, less: [cached], match: {model: large}, price: {amount: 2.50, per: 1000000}}
      - {meter: cached, match: {model: large}, price: {amount: 0.25, per: 1000000}}
      - {meter: input, match: {model: free}, price: 0}
`

func amount(t *testing.T, text string) money.Amount {
	t.Helper()
	a, err := money.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func billionths(t *testing.T, text string) int64 {
	t.Helper()
	units, _ := amount(t, text).Billionths()
	return units
}

// listed writes each line's kind, subkind, reference, price, units, amount and earnings, if it has them.
func listed(lines []rating.Line) string {
	var all []string
	for _, l := range lines {
		text := fmt.Sprint(l.Kind, " ", l.Subkind, " ", l.Reference, " ", l.Price)
		if l.Units != 0 {
			text += fmt.Sprint(" x", l.Units)
		}
		if text += " = " + l.Amount.String(); !l.Earned.IsZero() {
			text += " earning " + l.Earned.String()
		}
		all = append(all, strings.Join(strings.Fields(text), " "))
	}
	return strings.Join(all, "\n")
}

func wantLines(t *testing.T, about string, lines []rating.Line, want ...string) {
	t.Helper()
	if got := listed(lines); got != strings.Join(want, "\n") {
		t.Errorf("%s: got\n%s\nwant\n%s", about, got, strings.Join(want, "\n"))
	}
}

func TestTheLinesOfAMoneyLimit(t *testing.T) {
	const given = "overage term = "
	for _, c := range []struct {
		plan, limit, spent string
		want               []string
	}{
		{"", "", "9", nil},
		{"", "overage: {}", "0", nil},
		{"", "overage: {}", "3", []string{given + "3.00", "credit allowance = -3.00"}},
		{"", "overage: {}", "100000000.004", []string{given + "100000000.00", "credit allowance = -5.00"}},
		{"", "overage: {max: 2.00}", "9", []string{given + "9.00", "credit allowance = -5.00", "credit waived = -2.00"}},
		{"", "overage: {max: 2.00}, excess: bill", "9", []string{given + "9.00", "credit allowance = -5.00"}},
		{"", "borrow: {max: 1.00, settle: repay}, overage: {}", "9", []string{given + "9.00", "credit allowance = -5.00", "credit repaid = -1.00"}},
		{"", "borrow: {max: 1.00, settle: bill}", "9", []string{given + "9.00", "credit allowance = -5.00", "credit waived = -3.00"}},
		{"", "overage: {price: 1.10}", "15", []string{given + "15.00", "credit allowance = -5.00", "overage markup 1.1 per 1.00 = 1.00"}},
		// 0.004 at face value and a mark-up of 0.004 are a cent together.
		{"", "overage: {price: 2}", "5.004", []string{given + "5.01", "credit allowance = -5.00"}},
		{"", "overage: {price: {graduated: [{up_to: 10.00, unit: 1}, {unit: 0.5}]}}", "25", []string{
			given + "25.00", "credit allowance = -5.00", "overage markup graduated: 1 per 1.00 up to 10.00, then 0.5 per 1.00 = -5.00",
		}},
		{"fee: 2, minimum: 10, ", "overage: {}", "8", []string{
			"fee 2 per period x30 = 2.00", given + "8.00", "credit allowance = -5.00", "minimum at least 10.00 = 5.00",
		}},
	} {
		p := parse(t, table+"plans: {pro: {currency: USD, "+c.plan+"limits: {spend: {quota: 5.00/month, meter: cost, "+c.limit+"}}}}")
		quote, err := rating.NewQuote(p, "pro", "", map[string]int64{"spend": billionths(t, c.spent)})
		if err != nil {
			t.Fatal(err)
		}
		wantLines(t, c.plan+c.limit+", "+c.spent, quote.Lines, c.want...)
	}
}

func TestAQuoteOfCallsHasALineForEachTerm(t *testing.T) {
	p := parse(t, table+`
plans:
  pro:
    currency: USD
    limits:
      spend: {quota: 5.00/month, meter: cost, overage: {}}
      calls: {quota: 900/month, overage: {price: 0.01}}`)
	quote := func(model string, count int64, usage map[string]int64) (rating.Quote, error) {
		request := policy.Request{Attributes: map[string]string{"model": model}, Usage: usage}
		return rating.NewQuoteOfCalls(p, "pro", "", map[string]int64{"spend": policy.Billionths}, rating.Calls{Request: request, Count: count, Day: 20500}, 0)
	}
	q, err := quote("large", 1000, map[string]int64{"input": 10_000, "cached": 4000})
	if err != nil || q.Total.String() != "13.00" || q.Spend["spend"].Overage.String() != "12.00" || len(q.Usage) != 1 {
		t.Errorf("got %+v and error %v", q, err)
	}
	wantLines(t, "large", q.Lines, "overage 0.01 each x100 = 1.00",
		"overage term cached (model: large) 0.25 per 1000000 x4000000 = 1.00", "overage term input (model: large) 2.5 per 1000000 x6000000 = 15.00",
		"overage term = 1.00", "credit allowance = -5.00")
	q, _ = quote("free", 2, map[string]int64{"input": 7})
	wantLines(t, "free", q.Lines, "overage term input (model: free) 0 each x14 = 0.00", "overage term = 1.00", "credit allowance = -1.00")
	if _, err := quote("other", 1, map[string]int64{"input": 1}); err == nil || !strings.Contains(err.Error(), "no price for input") {
		t.Errorf("a model with no price: %v", err)
	}
	if _, err := quote("large", 1, map[string]int64{"input": 1, "cachd": 1}); err == nil || !strings.Contains(err.Error(), `reads the meter "cachd"`) {
		t.Errorf("a misspelt meter: %v", err)
	}
	if _, err := quote("large", 1e15, map[string]int64{"input": 1e6}); err == nil || !strings.Contains(err.Error(), "more than it can count") {
		t.Errorf("an overflow: %v", err)
	}
}

func TestTheLinesOfGrants(t *testing.T) {
	p := parse(t, table+`
plans:
  pro:
    currency: USD
    minimum: 3
    limits:
      calls: {quota: 10/month, overage: {price: 1}}
      prepaid: {quota: 0/lifetime, meter: cost}`)
	terms, dollars := policy.Terms{Plan: "pro"}, func(n int64) int64 { return n * policy.Billionths }
	usage := func(limit string, s policy.Split) rating.Usage {
		return rating.Usage{Limit: p.Limit("pro", "", limit), Currency: "USD", Terms: terms, Split: s}
	}
	wantLines(t, "drawn", rating.Rate(rating.Input{
		Days:  []rating.Days{{Plan: p.Plan("pro"), Count: 30, Of: 30}},
		Usage: []rating.Usage{usage("prepaid", policy.Split{Included: dollars(40), Excess: dollars(1)}), usage("calls", policy.Split{Included: 17, Overage: 2})},
		Grants: []rating.Grant{
			{ID: "pack", Limit: "calls", Draws: []rating.Draw{{terms, 4}}, Expired: 6, EarnedByUse: amount(t, "2.00"), EarnedByExpiry: amount(t, "3.00")},
			{ID: "rollover", Limit: "calls", Draws: []rating.Draw{{terms, 1}}},
			{ID: "rollover", Limit: "calls", Draws: []rating.Draw{{terms, 2}}},
			{ID: "order", Limit: "prepaid", Money: true, Paid: amount(t, "80"), Draws: []rating.Draw{{terms, dollars(40)}}, EarnedByUse: amount(t, "32.00")},
		},
	}),
		"overage 1 each x2 = 2.00", "credit grant pack x4 = 0.00 earning 2.00", "credit grant rollover x3 = 0.00",
		"overage term = 41.00", "credit grant order = -40.00 earning 32.00", "credit waived = -1.00",
		"minimum at least 3.00 = 1.00", "debit expiry pack x6 = 0.00 earning 3.00", "debit purchase order = 80.00")

	wantLines(t, "given back by a later period", rating.Rate(rating.Input{
		Revised: []rating.Revision{{
			Before: []rating.Usage{usage("prepaid", policy.Split{Included: dollars(40)})}, After: []rating.Usage{usage("prepaid", policy.Split{Included: dollars(30)})},
		}},
		Grants: []rating.Grant{
			{ID: "order", Limit: "prepaid", Currency: "USD", Money: true, Draws: []rating.Draw{{terms, -dollars(10)}}, EarnedByUse: amount(t, "-8.00")},
		},
	}), "overage term = -10.00", "credit grant order = 10.00 earning -8.00")
}

func TestAMoneyLimitsLinesAddUpToItsOverageRoundedOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, currency := range []string{"USD", "JPY", "KWD"} {
		p := parse(t, fmt.Sprintf(`
meters: {cost: {currency: %s, sum: [{meter: input, price: 1}]}}
plans: {pro: {currency: %[1]s, limits: {spend: {quota: 0/month, meter: cost, overage: {}}}}}`, currency))
		limit, terms := p.Limit("pro", "", "spend"), policy.Terms{Plan: "pro"}
		for range 300 {
			var in rating.Input
			var used int64
			for n := range 1 + random.IntN(12) {
				term := rating.TermUsage{Limit: limit, Terms: terms, Term: fmt.Sprint("term ", n), Price: random.Int64N(5000), Quantity: 1 + random.Int64N(1e6)}
				in.Terms, used = append(in.Terms, term), used+term.Price*term.Quantity
			}
			included := min(used, random.Int64N(2*used+1))
			in.Usage = []rating.Usage{{Limit: limit, Currency: currency, Terms: terms, Split: policy.Split{Included: included, Overage: used - included}}}
			in.Grants = []rating.Grant{{ID: "gift", Limit: "spend", Money: true, Draws: []rating.Draw{{terms, random.Int64N(included + 1)}}}}
			lines := rating.Rate(in)
			if got, want := rating.Total(lines, currency), money.Round(big.NewRat(used-included, policy.Billionths), currency); !got.Equal(want) {
				t.Fatalf("the total is %s, want %s:\n%s", got, want, listed(lines))
			}
			minorUnit := amount(t, map[string]string{"USD": "0.01", "JPY": "1", "KWD": "0.001"}[currency]).Rat()
			for _, l := range lines {
				off := new(big.Rat).Mul(l.UnitPrice.Rat(), big.NewRat(l.Units, 1))
				if l.Subkind == event.Term && off.Sub(off, l.Amount.Rat()).Abs(off).Cmp(minorUnit) >= 0 {
					t.Fatalf("%s is a minor unit or more from its quantity times its price:\n%s", l.Reference, listed(lines))
				}
			}
		}
	}
}
