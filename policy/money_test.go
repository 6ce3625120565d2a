package policy_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"quotaledger/policy"
)

const priceTable = `
meters:
  cost:
    currency: USD
    sum:
      - {meter: in, less: [cached], match: {model: large}, price: {amount: 2.50, per: 1000000}}
      - {meter: cached, match: {model: large}, price: {amount: 0.25, per: 1000000}}
      - {meter: out, match: {model: large}, when: {in: {up_to: 200000}}, price: {amount: 10, per: 1000000}}
      - {meter: out, match: {model: large}, when: {in: {above: 200000}}, price: {amount: 15, per: 1000000}}
      - {meter: in, match: {model: "free-*"}, when: {in: {up_to: 10}}, price: 0}
      - {meter: requests, match: {endpoint: search}, price: 0.01}
`

// usageOf reads "in=5 out=7" as usage, and any value that is not a number as an attribute or the endpoint.
func usageOf(call string) *policy.Request {
	r := &policy.Request{Tenant: "acme", Attributes: map[string]string{}, Usage: map[string]int64{}}
	for key, value := range pairs(strings.Fields(call)) {
		var units int64
		if _, err := fmt.Sscan(value, &units); err == nil {
			r.Usage[key] = units
		} else if key == "endpoint" {
			r.Endpoint = value
		} else {
			r.Attributes[key] = value
		}
	}
	return r
}

func TestAPriceTableRatesACall(t *testing.T) {
	h := historyOf(t, priceTable+"plans: {p: {limits: {a: {quota: 5.00/month, meter: cost}, b: {rate: 1.00/s, meter: cost}}}}\ndefault_plan: p")
	var m policy.Match
	for call, want := range map[string]string{
		"model=large in=1000 cached=400 out=10":     "0.0017 [{in (model: large) 2500 600} {cached (model: large) 250 400} {out (model: large, in up to 200000) 10000 10}]",
		"model=large in=200000 out=1":               "0.50001 [{in (model: large) 2500 200000} {out (model: large, in up to 200000) 10000 1}]",
		"model=large in=200001 cached=200001 out=1": "0.05001525 [{cached (model: large) 250 200001} {out (model: large, in above 200000) 15000 1}]",
		"model=large in=100 cached=400":             "0.0001 [{cached (model: large) 250 400}]",
		"model=large in=0 cost=7":                   "0.000000007 []",
		"model=free-1 in=10 out=0":                  `0.00 [{in (model: "free-*", in up to 10) 0 10}]`,
		"endpoint=search":                           "0.01 [{requests (endpoint: search) 10000000 1}]",
		"requests=0 other=5":                        "0.00 []",
		"model=free-1 in=11 requests=0":             "0.00 [{unpriced: in 0 11}] in",
		"model=free-1 in=5 out=3":                   `0.00 [{in (model: "free-*", in up to 10) 0 5} {unpriced: out 0 3}] out`,
		"model=new out=5":                           "0.00 [{unpriced: out 0 5} {unpriced: requests 0 1}] out",
		"model=new in=0 requests=0":                 "0.00 [] in",
		"endpoint=other":                            "0.00 [{unpriced: requests 0 1}] requests",
		"model=large in=400000000000":               "1000000.00 [{in (model: large) 2500 400000000000}]",
		"model=large in=400000000001":               `usage.in: makes the derived meter "cost" more than 1000000 of its currency, which is the most for one call`,
	} {
		if err := h.Match(usageOf(call), 1, &m); err != nil {
			if err.Error() != want {
				t.Errorf("%s: %v", call, err)
			}
			continue
		}
		for _, a := range m.Limits {
			if got := strings.TrimSpace(fmt.Sprint(a.Limit.Format(a.Units), " ", a.Priced, " ", a.Unpriced)); got != want {
				t.Errorf("%s\n got: %s\nwant: %s", call, got, want)
			}
			var weighed int64
			for _, w := range a.Weights {
				for _, amount := range m.Usage {
					if amount.Meter == w.Meter {
						weighed += amount.Units * w.Units
					}
				}
			}
			if weighed != a.Units {
				t.Errorf("%s: the weights %v give %d, and the units are %d", call, a.Weights, weighed, a.Units)
			}
		}
	}
	if term := h.Latest().Policy.Limit("p", "", "a").Addend("in (model: large)", 2500); term.Price.Amount.String() != "2.50" || term.Price.Per != 1_000_000 {
		t.Errorf("the term's price reads %+v", term.Price)
	}
}

func TestLessAndWhenWorkWithoutPrices(t *testing.T) {
	h := historyOf(t, `
meters: {units: {sum: [{meter: in, less: [cached, system], times: 3}, {meter: requests, when: {in: {above: 10, up_to: 20}}, times: 100}]}}
plans: {p: {limits: {a: {quota: 5/month, meter: units}}}}
default_plan: p`)
	var m policy.Match
	for call, want := range map[string]int64{"in=10 cached=2 system=1": 21, "in=11": 133, "in=20 cached=30": 100, "in=21": 63, "cached=4": 0} {
		if err := h.Match(usageOf(call), 1, &m); err != nil || m.Limits[0].Units != want || len(m.Limits[0].Priced) > 0 || m.Limits[0].Unpriced != "" {
			t.Errorf("%s: got %+v, %v; want %d units", call, m.Limits, err, want)
		}
	}
}

func TestLimitsOnAMoneyMeterAreWrittenAsMoney(t *testing.T) {
	p := parse(t, priceTable+`
regions: [us, eu]
plans:
  p:
    currency: USD
    limits:
      spend: {quota: 5/month, meter: cost, floor: 0.50, borrow: {max: 1.25, settle: bill}, overage: {max: 500.00}, alerts_below: [10.00, 0.5]}
      open: {quota: 1_000_000_000/year, meter: cost, overage: {price: 1.10}, rollover: {max: 2.50, windows: 3}}
      tiers: {quota: 0/month, meter: cost, overage: {price: {graduated: [{up_to: 100.50, unit: 1}, {unit: 0.9}]}}}
      hard: {quota: 0.000000001/day, meter: cost, excess: bill}
      cap: {quota: 9.99/day, meter: cost}
      pace: {rate: 0.10/second, burst: 2, meter: cost}
      calls: {quota: 900/week, rollover: {}, alerts_below: 50}
    from: {2027-02-01: {limits: {spend: {quota: 7.50/month}}}}
tenants: {acme: {plan: p, limits: {spend: {overage: {max: 0.75}}}}}
shared: {all: {quota: 1000.00/day, meter: cost, max_share: 12.50, overage: {}}}`)
	limit := func(name string) *policy.Limit { return p.Limit("p", "", name) }
	price := func(p *policy.Price) string { return fmt.Sprintf("%s:%s/%d", p.Form, p.Amount, p.Per) }
	spend, open, tiers, share := limit("spend"), limit("open"), limit("tiers").OveragePrice.Tiers, limit("all.share")
	for _, c := range []struct {
		got  []any
		want string
	}{
		{[]any{spend.Currency, spend.Units, spend.Floor, spend.BorrowMax, spend.OverageMax, spend.AlertsBelow}, "[USD 5000000000 500000000 1250000000 500000000000 [500000000 10000000000]]"},
		{[]any{price(spend.OveragePrice), price(spend.BorrowPrice), price(limit("hard").OveragePrice)}, "[unit:1/1000000000 unit:1/1000000000 unit:1/1000000000]"},
		{[]any{open.Units == policy.MaxMoney, open.IsUnbounded(open.OverageMax), open.IsUnbounded(open.Units), open.RolloverMax, open.RolloverWindows}, "[true true false 2500000000 3]"},
		{[]any{price(open.OveragePrice), limit("hard").OverageMax}, "[unit:1.10/1000000000 0]"},
		{[]any{tiers[0].UpTo, tiers[0].Per, tiers[1].UpTo == policy.UnboundedMoney}, "[100500000000 1000000000 true]"},
		{[]any{limit("cap").OveragePrice == nil, limit("all").OveragePrice == nil, limit("pace").Units, limit("pace").Burst}, "[true true 100000000 2000000000]"},
		{[]any{limit("calls").RolloverMax >= 900, limit("calls").RolloverWindows, limit("calls").AlertsBelow, limit("calls").Format(900)}, "[true 1 [50] 900]"},
		{[]any{share.Format(share.Units), share.OverageMax == policy.UnboundedMoney, p.Limit("p", "acme", "spend").OverageMax}, "[12.50 true 750000000]"},
		{[]any{spend.Format(p.On(policy.DayOf(instant(t, "2027-02-01").Time())).Limit("p", "", "spend").Units), spend.Format(-1)}, "[7.50 -0.000000001]"},
		{[]any{(&policy.Limit{Currency: "JPY"}).Format(3e9), (&policy.Limit{Currency: "JPY"}).Format(5e8), (&policy.Limit{Currency: "KWD"}).Format(0)}, "[3 0.5 0.000]"},
	} {
		if got := fmt.Sprint(c.got); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestBadMoneyIsRefusedWithItsLine(t *testing.T) {
	term := func(keys string) string {
		return "plans: {p: {}}\nmeters: {m: {currency: USD, sum: [{meter: a, " + keys + "}]}}"
	}
	const meters = "meters: {m: {currency: USD, sum: [{meter: a, price: 1}]}}\n"
	limit := func(keys string) string { return meters + "plans: {p: {currency: USD, limits: {l: {" + keys + "}}}}" }
	for text, want := range map[string]string{
		term("price: {amount: 0.0375, per: 1000000}"):                "finer than a money meter counts",
		term("price: 0.0000000001"):                                  "finer than a money meter counts",
		term("price: 1000001"):                                       "more than 1000000 USD a unit",
		term("price: -1"):                                            "is negative",
		term("price: $2.50"):                                         "no currency sign",
		term("price: {package: {size: 1, amount: 1}}"):               `unknown key "package"`,
		term("price: {per: 1000}"):                                   "a term's price is an `amount`",
		term("times: 3"):                                             "`price` in place of `times`",
		term("match: {model: x}"):                                    "needs a `price`",
		term("price: 1, les: [b]"):                                   `did you mean "less"?`,
		term("price: 1, less: [a]"):                                  `names "a" twice`,
		term("price: 1, less: [m]"):                                  "is derived too",
		term("price: 1, when: {a: {upto: 5}}"):                       `did you mean "up_to"?`,
		term("price: 1, when: {a: {above: 5, up_to: 5}}"):            "no amount is above 5 and up to 5",
		term("price: 1, when: {a: {}}"):                              "a range needs",
		term("price: 1, when: {a: 5}"):                               "must be a mapping",
		"plans: {p: {}}\nmeters: {m: {sum: [{meter: a, price: 1}]}}": "only a money meter has prices",
		"plans: {p: {}}\nmeters: {m: {currency: US, sum: [{meter: a, price: 1}]}}":                  "unknown currency",
		limit("meter: m, quota: 1000000000.01/month"):                                               "an amount of USD (at most 1000000000,",
		limit("meter: m, quota: 0.0000000001/month"):                                                "at most 9 decimals",
		limit("meter: m, quota: $5/month"):                                                          "no currency sign",
		limit("meter: m, rate: 1000001/day"):                                                        "at most 1000000,",
		limit("meter: m, quota: 1/day, overage: {max: 1e10}"):                                       "max must be an amount of USD",
		limit("meter: m, quota: 1/day, alerts_below: [0]"):                                          "above 0",
		limit("meter: m, concurrency: 5"):                                                           "only a rate or a quota",
		limit("quota: 5.50/month"):                                                                  "only a `meter` that has a `currency` counts money",
		limit("quota: 5/day, alerts_below: [1.5]"):                                                  "a whole number",
		limit("meter: ms, quota: 0/month, alerts_below: [2.00]"):                                    `no money meter; did you mean "m"?`,
		limit("meter: ms, quota: 5.00/month"):                                                       `no money meter; did you mean "m"?`,
		limit("quota: 5/day, overage: true"):                                                        "overage must be a mapping, as in {max: 5000, price",
		limit("quota: 5/day, rollover: true"):                                                       "rollover must be a mapping, as in {max: 5000, windows",
		limit("quota: 5/hour, rollover: {}"):                                                        "a day or longer",
		limit("quota: 5/lifetime, rollover: {}"):                                                    "no next window",
		limit("quota: 5/day, rollover: {windows: 0}"):                                               "from 1 to 60",
		limit("rate: 5/day, rollover: {}"):                                                          "belongs to a quota",
		meters + "shared: {l: {quota: 5/day, rollover: {}}}":                                        "a shared limit has no `rollover`",
		meters + "shared: {l: {quota: 5/day, meter: m, excess: bill}}":                              "excess is billed at the overage price",
		meters + "plans: {p: {currency: EUR, limits: {l: {meter: m, rate: 1/s}}}}":                  `meter "m" counts USD, and plan "p" is in EUR`,
		meters + "plans: {p: {limits: {l: {meter: m, quota: 1/day, overage: {}}}}}":                 "give plan \"p\" `currency: USD`",
		meters + "plans: {p: {limits: {l: {meter: m, rate: 1/s}}}, q: {extends: p, currency: EUR}}": `the plan is in EUR, and its limit "l"`,
	} {
		if _, err := policy.Parse("p.yaml", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), "p.yaml:2:") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got: %v\nwant: line 2, and %s", text, err, want)
		}
	}
}

func TestLintFindsAMisspeltMoneyMeter(t *testing.T) {
	for meter, want := range map[string]int{"cost": 0, "posts": 0, "costs": 1, "Cost": 1} {
		p, err := policy.Parse("p.yaml", []byte("meters: {cost: {currency: USD, sum: [{meter: a, price: 1}]}}\nplans: {p: {limits: {l: {quota: 9/day, meter: "+meter+"}}}}"))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(p.Lint()); strings.Count(got, `did you mean "cost"?`) != want {
			t.Errorf("%s: got %s", meter, got)
		}
	}
}

func TestLintFindsTermsThatOverlapOrLeaveAGap(t *testing.T) {
	for terms, want := range map[string]string{
		"match: {m: x}; match: {m: y}; match: {m: {not: [x, y]}}":                         "",
		"match: {m: [x, y]}; match: {m: y}":                                               "3: overlaps",
		"match: {m: x-1}; match: {m: x-*}":                                                "3: overlaps",
		"match: {m: x-1*}; match: {m: x-*}":                                               "3: overlaps",
		"match: {m: x-1*}; match: {m: {is: x-*, not: x-1*}}":                              "",
		"match: {m: x}; match: {tier: batch}":                                             "3: overlaps",
		"match: {m: x, tier: {present: false}}; match: {m: x, tier: batch}":               "",
		"less: []; less: []":                                                              "3: overlaps",
		"when: {b: {up_to: 9}}; when: {b: {above: 9}}":                                    "",
		"when: {b: {up_to: 9}}; when: {b: {above: 8}}":                                    "3: overlaps",
		"when: {b: {up_to: 9}}; when: {b: {above: 10}}":                                   "2: a where b is 10, 3: a where b is 10",
		"when: {b: {above: 0}}":                                                           "2: a where b is 0",
		"when: {a: {above: 0}}":                                                           "",
		"match: {m: [x, y]}, when: {a: {up_to: 9}}; match: {m: x}, when: {a: {above: 9}}": "2: a where a is 10",
		"less: [b]": "2: the b that it leaves out",
	} {
		text := "meters: {cost: {currency: USD, sum: [\n"
		for term := range strings.SplitSeq(terms, ";") {
			text += "  {meter: a, price: 1, " + term + "},\n"
		}
		var got []string
		for _, f := range parse(t, text+"  ]}}\nplans: {p: {}}").Lint() {
			what := "overlaps"
			if _, gap, found := strings.Cut(f.Message, "no term prices "); found {
				what, _, _ = strings.Cut(gap, ",")
			}
			got = append(got, fmt.Sprintf("%d: %s", f.Line, what))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s\n got: %q\nwant: %s", terms, got, want)
		}
	}
}

func TestADiffShowsMoneyAndEachTerm(t *testing.T) {
	old := priceTable + "plans: {p: {currency: USD, limits: {l: {quota: 5/month, meter: cost}}}}"
	for _, c := range []struct{ from, to, want string }{
		{"2.50", "2.5", "[]"},
		{"2.50", "3", `[{meter "cost", term "in (model: large)" price {amount: 2.5, per: 1000000} {amount: 3, per: 1000000} false }]`},
		{"search", "find", `[{meter "cost", term "requests (endpoint: find)"   {price: 0.01} false } {meter "cost", term "requests (endpoint: search)"  {price: 0.01}  false }]`},
		{"5/month", "7.5/month, overage: {max: 20}, rollover: {}, alerts_below: [1]", `[{plan "p", limit "l" quota 5.00/month 7.50/month false } ` +
			`{plan "p", limit "l" overage  {max: 20.00, price: 1} false } {plan "p", limit "l" rollover  {windows: 1} false } {plan "p", limit "l" alerts_below  [1.00] false }]`},
		{"USD", "EUR", `[{meter "cost" currency USD EUR true } {plan "p" currency USD EUR true } {plan "p", limit "l" meter cost in USD cost in EUR true }]`},
	} {
		if got := fmt.Sprint(policy.Diff(parse(t, old), parse(t, strings.ReplaceAll(old, c.from, c.to)))); got != c.want {
			t.Errorf("%s to %s\n got: %s\nwant: %s", c.from, c.to, got, c.want)
		}
	}
}

// tableOf returns a history whose price table has five terms for each of so many models, and a call to one of them.
func tableOf(t testing.TB, models int) (*policy.History, *policy.Request) {
	var text strings.Builder
	text.WriteString("plans: {p: {limits: {a: {quota: 5/month, meter: cost}}}}\ndefault_plan: p\nmeters:\n  cost:\n    currency: USD\n    sum:\n")
	for i := range models {
		for _, term := range []string{"in, less: [cached]", "cached", "written", "out, when: {in: {up_to: 9}}", "out, when: {in: {above: 9}}"} {
			fmt.Fprintf(&text, "      - {meter: %s, match: {model: m%d, tier: standard}, price: {amount: %d, per: 1000000}}\n", term, i, i+1)
		}
	}
	return historyOf(t, text.String()), usageOf("model=m7 tier=standard in=100 cached=40 out=10")
}

func TestALargeTableIsCleanAndMatchedWithoutAllocating(t *testing.T) {
	h, request := tableOf(t, 1000)
	if findings := h.Latest().Policy.Lint(); len(findings) > 0 {
		t.Error(findings[0])
	}
	var m policy.Match
	allocations := testing.AllocsPerRun(10, func() {
		if err := h.Match(request, 1, &m); err != nil {
			t.Fatal(err)
		}
	})
	if a := m.Limits[0]; a.Units != 110*8000 || len(a.Formula.Addends) != 5 || allocations > 0 {
		t.Errorf("%d units from %d terms, with %v allocations", a.Units, len(a.Formula.Addends), allocations)
	}
}

func BenchmarkPriceTable(b *testing.B) {
	for _, models := range []int{10, 1000} {
		b.Run(fmt.Sprint(models, " models"), func(b *testing.B) {
			h, request := tableOf(b, models)
			var m policy.Match
			b.ReportAllocs()
			for b.Loop() {
				if err := h.Match(request, 1, &m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestTheManualsCallCostsWhatItSays(t *testing.T) {
	manual, err := os.ReadFile("../docs/money.md")
	if err != nil {
		t.Fatal(err)
	}
	h := historyOf(t, string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(manual)[1])+"default_plan: team")
	var m policy.Match
	if err := h.Match(usageOf("model=large input_tokens=1000 cached_tokens=400 output_tokens=100"), 1, &m); err != nil {
		t.Fatal(err)
	}
	spend := m.Limits[0]
	said := []string{"costs " + spend.Limit.Format(spend.Units) + " USD"}
	for _, p := range spend.Priced {
		said = append(said, fmt.Sprintf("| `%s` | %d | %s |", p.Term, p.Quantity, spend.Limit.Format(p.Quantity*p.Price)))
	}
	for _, text := range said {
		if !strings.Contains(string(manual), text) {
			t.Errorf("docs/money.md does not say: %s", text)
		}
	}
	if findings := h.Latest().Policy.Lint(); len(findings) > 0 {
		t.Error(findings)
	}
}
