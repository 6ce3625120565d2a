package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"quotaledger/policy"
)

func TestLint(t *testing.T) {
	limits := func(body string) string { return "plans: {pro: {limits: {" + body + "}}}\n" }
	routes := func(a, b string) string {
		return fmt.Sprintf("plans: {pro: {}}\nendpoints: {a: {route: %q}, b: {route: %q}}", a, b)
	}
	for _, c := range []struct{ text, want string }{
		{routes("GET /{owner}/issues", "GET /users/{name}"), `warning: route "GET /{owner}/issues" of endpoint "a" overlaps endpoint "b"`},
		{routes("GET /{owner}/issues", "GET /users/**"), `overlaps endpoint "b"`},
		{routes("GET /users/{name}", "/users/me"), `overlaps endpoint "b"`},
		{routes("GET /{owner}/issues", "POST /users/{name}"), ""},
		{routes("GET /users/{name}", "GET /users/me"), ""},
		{routes("GET /**", "GET /users/{name}"), ""},
		{routes("GET /**", "GET /users/**"), ""},
		{limits("a: {rate: 1/s, per: user, match: {user: {present: false }}}"), `error: limit "a" can never match`},
		{limits("a: {rate: 1/s, match: {user: {is: x1, not: x*}}}"), `error: limit "a" can never match`},
		{limits("a: {rate: 1/s, match: {endpoint: serch}}") + "endpoints: {search: {route: GET /s}}", `did you mean "search"?`},
		{limits("a: {rate: 1/s, match: {endpoint: s, method: POST}}") + "endpoints: {s: {route: GET /s}}", "can never match by route"},
		{limits("a: {rate: 1/s, match: {app: x}}, b: {unlimited: true, replaces: a}"), `limit "a" never applies`},
		{limits("a: {rate: 10/s}, b: {rate: 20/s, per: user}"), `limit "b" (20/second) can never bind`},
		{limits("a: {rate: 10/s, per: user}, b: {rate: 20/s}"), ""},
		{limits("a: {rate: 1/s}, b: {quota: 100000/day}"), `limit "b" (100000/day) can never bind`},
		{limits("a: {rate: 1/s}, b: {quota: 80000/day}"), ""},
		{limits("a: {rate: 1/s, mode: soft}, b: {quota: 100000/day}"), ""},
		{limits("a: {quota: 1/hour}, b: {quota: 1000/month}"), `limit "b" (1000/month) can never bind`},
		{limits("a: {quota: 1/hour, overage: {}}, b: {quota: 1000/month}"), ""},
		{limits("a: {quota: 10/day}, b: {quota: 1000/month}"), ""},
		{limits("a: {quota: 0/month}, b: {quota: 100/month, per: project}"), ""},
		{limits("a: {rate: 10/s, adjustable: {max: 50}}, b: {rate: 20/s, per: user}"), ""},
		{limits("a: {rate: 10/s}, b: {rate: 20/s, per: user, adjustable: {max: 50}}"), ""},
		{limits("a: {rate: 10/s, burst: 100}, b: {concurrency: 20, queue: {length: 79, wait: 1s}}"), "lets 100 calls in at once"},
		{limits("a: {rate: 10/s, burst: 100}, b: {concurrency: 20, queue: {length: 80, wait: 1s}}"), ""},
		{limits("a: {rate: 3/s}") + "endpoints: {s: {cost: 5}}", `denies every call to endpoint "s"`},
		{limits("a: {rate: 3/s, scope: local}") + "endpoints: {pay: {risk: high}}", "so it fails open"},
		{limits("a: {rate: 3/s}") + "endpoints: {pay: {risk: high}}", ""},
		{limits("a: {rate: 3/s}") + "endpoints: {pay: {route: POST /pay, risk: low}}", "changes data"},
		{limits("a: {rate: 3/s}") + "shared: {a: {rate: 9/s}}", "has the name of a shared limit"},
		{limits("a: {concurrency: 2}") + "regions: [us, eu, ap]", "too small to split"},
		{limits("a: {concurrency: 3}, b: {rate: 2/s, scope: home}") + "regions: [us, eu, ap]", ""},
		{limits("a: {quota: 9/day, scope: region, borrow: {max: 1, settle: repay}}") + "regions: [us, eu]", "a statement includes it once"},
		{limits("a: {rate: 3/s, per: phone}") + "private: [phones]", "logged unhashed"},
		{"plans: {a: {from: {2027-02-01: {headers: none}}}, b: {extends: a, limits: {a: {rate: 1/s}, b: {quota: 100000/day}}}}", "can never bind"},
		{"plans: {a: {limits: {b: {quota: 100000/day}}, from: {2027-02-01: {limits: {a: {rate: 1/s}, b: {quota: 200000/day}}}}}}", "can never bind"},
	} {
		findings := parse(t, c.text).Lint()
		if len(findings) != min(1, len(c.want)) || !strings.Contains(fmt.Sprint(findings), c.want) {
			t.Errorf("%s\n got: %v\nwant: %s", c.text, findings, c.want)
		}
	}
}

func TestAnAmountThatMayMeanThousandsGetsAWarning(t *testing.T) {
	price := func(form string) string { return "limits: {q: {quota: 1/day, overage: {price: " + form + "}}}" }
	for _, place := range []string{
		"fee: N", `fee: "N"`, "minimum: N", "from: {2027-02-01: {fee: N}}", "limits: {q: {quota: 1/day, borrow: {max: 1, price: N}}}",
		price("N"), price("{amount: N, per: 1000}"), price("{package: {size: 10, amount: N}}"), price("{volume: [{unit: N}]}"), price("{graduated: [{flat: N}]}"),
	} {
		for spelling, warnings := range map[string]int{
			"EUR 1.000": 1, "JPY 12.500": 1, "USD 250.000": 1, "EUR 1000": 0, "EUR 1.00": 0, "EUR 0.500": 0, "EUR 1.0000": 0, "EUR 1000.000": 0, "KWD 1.000": 0,
		} {
			code, amount, _ := strings.Cut(spelling, " ")
			text := "plans: {a: {currency: " + code + ", " + strings.Replace(place, "N", amount, 1) + "}, b: {extends: a, limits: {r: {concurrency: 1}}}}"
			if findings := parse(t, text).Lint(); len(findings) != warnings {
				t.Errorf("%s: got %v, want %d warnings", text, findings, warnings)
			}
		}
	}
	got := fmt.Sprint(parse(t, "plans: {a: {currency: EUR, fee: 1.234, "+price("1.875")+"}}\ntenants: {t: {"+price("2.000")+"}}").Lint())
	const want = "[p.yaml:1:28: warning: 1.234 is read as 1.234 EUR, with a decimal point; write 1234 if the point groups thousands, and otherwise 1.2340 " +
		"p.yaml:2:52: warning: 2.000 is read as 2 EUR, with a decimal point; write 2000 if the point groups thousands, and otherwise 2]"
	if got != want {
		t.Errorf(" got: %s\nwant: %s", got, want)
	}
}

func TestDiffShowsEachChangeOfMeaning(t *testing.T) {
	old := everything(t)
	for _, c := range []struct{ from, to, want string }{
		{"burst: 400", "burst: 200", `[{plan "pro", limit "rps" burst 400  false }]`},
		{"50000/day", "9/month", `[{plan "plus", limit "daily" quota 50000/day 9/month true } {plan "pro", limit "daily" quota 50000/day 9/month true }]`},
		{"price: 0.001", "price: 0.002", `[{plan "pro", limit "daily" borrow {max: 5000, price: 0.001} {max: 5000, price: 0.002} false }]`},
		{"      rps: null\n", "", `[{plan "plus", limit "rps"   {rate: 200/second, burst: 400, floor: 20} false }]`},
		{"billing_day: 15", "billing_day: 1", `[{tenant "acme" billing_day 15  true }]`},
		{", limits: {rps: {unlimited: true}}", ", limits: {rps: null}", `[{tenant "acme", limit "rps"  {unlimited: true}  false }]`},
		{"unmatched: deny", "unmatched: allow", `[{policy unmatched  allow false }]`},
		{"cost: 5", "cost: 6", `[{endpoint "search" cost 5 6 false }]`},
		{"{index}", "{name}", "[]"},
	} {
		if got := fmt.Sprint(policy.Diff(parse(t, old), parse(t, strings.Replace(old, c.from, c.to, 1)))); got != c.want {
			t.Errorf("%s to %s\n got: %s\nwant: %s", c.from, c.to, got, c.want)
		}
	}
}
