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
		{limits("a: {rate: 1/s, per: user, match: {user: {present: false}}}"), `error: limit "a" can never match`},
		{limits("a: {rate: 1/s, match: {user: {is: x1, not: x*}}}"), `error: limit "a" can never match`},
		{limits("a: {rate: 1/s, match: {endpoint: serch}}") + "endpoints: {search: {route: GET /s}}", `did you mean "search"?`},
		{limits("a: {rate: 1/s, match: {endpoint: s, method: POST}}") + "endpoints: {s: {route: GET /s}}", "can never match by route"},
		{limits("a: {rate: 1/s, match: {app: x}}, b: {unlimited: true, replaces: a}"), `limit "a" never applies`},
		{limits("a: {rate: 10/s}, b: {rate: 20/s, per: user}"), `limit "b" (20/second) can never bind`},
		{limits("a: {rate: 10/s, per: user}, b: {rate: 20/s}"), ""},
		{limits("a: {rate: 1/s}, b: {quota: 100000/day}"), `limit "b" (100000/day) can never bind`},
		{limits("a: {rate: 1/s}, b: {quota: 80000/day}"), ""},
		{limits("a: {rate: 1/s, mode: soft}, b: {quota: 100000/day}"), ""},
		{limits("a: {quota: 10/day}, b: {quota: 1000/month}"), `limit "b" (1000/month) can never bind`},
		{limits("a: {quota: 10/day, overage: {}}, b: {quota: 1000/month}"), ""},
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
	} {
		findings := parse(t, c.text).Lint()
		if len(findings) != min(1, len(c.want)) || !strings.Contains(fmt.Sprint(findings), c.want) {
			t.Errorf("%s\n got: %v\nwant: %s", c.text, findings, c.want)
		}
	}
}

func TestDiffShowsEachChangeOfMeaning(t *testing.T) {
	old := everything(t)
	for _, c := range []struct{ from, to, want string }{
		{"burst: 400", "burst: 200", `[{plan "pro", limit "rps" burst 400  false}]`},
		{"50000/day", "9/month", `[{plan "plus", limit "daily" quota 50000/day 9/month true} {plan "pro", limit "daily" quota 50000/day 9/month true}]`},
		{"price: 0.001", "price: 0.002", `[{plan "pro", limit "daily" borrow {max: 5000, price: 0.001} {max: 5000, price: 0.002} false}]`},
		{"      rps: null\n", "", `[{plan "plus", limit "rps"   {rate: 200/second, burst: 400, floor: 20} false}]`},
		{"billing_day: 15", "billing_day: 1", `[{tenant "acme" billing_day 15  true}]`},
		{", limits: {rps: {unlimited: true}}", ", limits: {rps: null}", `[{tenant "acme", limit "rps"  {unlimited: true}  false}]`},
		{"unmatched: deny", "unmatched: allow", `[{policy unmatched  allow false}]`},
		{"cost: 5", "cost: 6", `[{endpoint "search" cost 5 6 false}]`},
		{"{index}", "{name}", "[]"},
	} {
		if got := fmt.Sprint(policy.Diff(parse(t, old), parse(t, strings.Replace(old, c.from, c.to, 1)))); got != c.want {
			t.Errorf("%s to %s\n got: %s\nwant: %s", c.from, c.to, got, c.want)
		}
	}
}
