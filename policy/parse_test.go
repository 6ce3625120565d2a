package policy_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"golang.org/x/text/unicode/norm"

	"quotaledger/policy"
)

func everything(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile("testdata/everything.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEveryOptionIsRead(t *testing.T) {
	p := parse(t, everything(t))
	limit := func(plan, name string) *policy.Limit { return p.Limit(plan, "", name) }
	rps, daily, tiers := limit("pro", "rps"), limit("pro", "daily"), limit("pro", "tokens").OveragePrice
	heir, otp := limit("plus", "daily"), limit("", "otp")
	for _, c := range []struct {
		got  []any
		want string
	}{
		{[]any{rps.Units, rps.Every, rps.Burst, rps.Algorithm, rps.Floor, rps.Mode, rps.Scope}, "[200 1s 400 bucket 20 enforce global]"},
		{[]any{limit("pro", "invoices").Burst, limit("pro", "invoices").Exact}, "[20 true]"},
		{[]any{limit("pro", "inflight").Hold, limit("pro", "inflight").Queue}, "[30s {100 200ms}]"},
		{[]any{daily.BorrowMax, daily.Repay, daily.BorrowPrice.Amount, daily.BillExcess, daily.Alerts}, "[5000 false 0.001 true [80 100]]"},
		{[]any{daily.OverageMax, daily.OveragePrice.Form, daily.OveragePrice.Per, daily.OveragePrice.Amount}, "[100000 package 1000 1.5]"},
		{[]any{tiers.BasisUsed, tiers.Tiers[0].Unit, tiers.Tiers[0].Per, tiers.Tiers[1].Flat, tiers.Tiers[1].UpTo == policy.Unbounded}, "[true 0.1234567890123456 10 3 true]"},
		{[]any{heir.Units, heir.BorrowMax, heir.OverageMax == policy.Unbounded, heir.OveragePrice.Amount, limit("plus", "rps") == nil}, "[50000 0 true 1.5 true]"},
		{[]any{p.Plan("plus").Fee, p.Plan("plus").Minimum, p.Plan("plus").Currency, p.Plan("plus").Headers}, "[49.00 100 USD tiered]"},
		{[]any{otp.Every == 7*24*time.Hour, otp.Shared, otp.Risk, otp.QuotaMode, string(otp.Metadata)}, `[true true high true {"tier":[1,"a"]}]`},
		{[]any{p.Limit("pro", "acme", "rps").Unlimited, limit("pro", "backend.share").Units, p.Regions, p.HasQuotas()}, "[true 200 [{us 2} {eu 1}] true]"},
	} {
		if got := fmt.Sprint(c.got); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestOtherSpellingsMeanTheSame(t *testing.T) {
	clean := everything(t)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"Windows":    "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":     string(wide),
		"decomposed": norm.NFD.String(clean),
		"markers":    "---\n" + clean + "---\n",
		"by hand": strings.NewReplacer("USD", "usd", "200/second", "200 / Sec", "50000/day", "50_000/Days", "10000000/month", "1e7/month",
			"49.00", `"49"`, "soft", "Soft", "[app]", "app", "[100, 80]", "[80%, 100%]", "20/10s", "20/10 seconds", "POST", "post").Replace(clean),
	} {
		if changes := policy.Diff(parse(t, clean), parse(t, text)); len(changes) > 0 {
			t.Errorf("%s: %v", name, changes)
		}
	}
}

func TestNullRemovesAnInheritedFeeAndMinimum(t *testing.T) {
	const plans = "plans:\n  pro: {currency: USD, fee: 49, minimum: 100}\n  partner: {extends: pro, fee: %[1]s, minimum: %[1]s}\n"
	if changes := policy.Diff(parse(t, fmt.Sprintf(plans, "0")), parse(t, fmt.Sprintf(plans, "null"))); len(changes) > 0 {
		t.Error(changes)
	}
}

func TestFaultsNameTheLineAndCause(t *testing.T) {
	limit := func(body string) string {
		return "plans:\n  pro:\n    currency: USD\n    limits:\n      daily: " + body
	}
	price := func(body string) string { return limit("{quota: 1/day, overage: {price: " + body + "}}") }
	bomb := "x-0: &a0 [a, a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("x-%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	chain := "plans:\n  p0: {}\n"
	for i := 1; i < 20; i++ {
		chain += fmt.Sprintf("  p%d: {extends: p%d}\n", i, i-1)
	}
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"", 1, "the policy is empty"},
		{"# nothing\nplans:\nunmatched: allow", 2, "the policy is empty"},
		{"plans:\n  pro:\n", 2, "pro must be a mapping"},
		{"plans:\n  pro:\n    limits:\n", 3, "limits must be a mapping"},
		{"plans:\n\tpro: {}", 2, "indent with spaces"},
		{"plans: {}\n# caf\xe9\n\n\n", 2, "save the file as UTF-8"},
		{"plans: {a: {}}\n---\nplans: {b: {}}", 3, "a second YAML document"},
		{"endpoints:\n  a: {route: GET /a/{id}}", 2, "quote a value that holds one"},
		{"format: 2\nplans: {a: {}}", 1, "upgrade quotaledger"},
		{"plans:\n  a: {}\n  a: {}", 3, "already defined on line 2"},
		{"Plans: {}", 1, `did you mean "plans"?`},
		{bomb, 7, "aliases expand the file"},
		{"x-a: &a [*a]", 1, "inside the value that it names"},
		{"x-a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), 1, "nested more than 64 deep"},
		{chain, 19, "more than 16 deep"},
		{limit("{qouta: 5/day}"), 5, `5:15: plan "pro", limit "daily": unknown key "qouta"; did you mean "quota"?`},
		{limit(""), 5, "no inherited one"},
		{limit("{per: [app]}"), 5, "needs a `rate`"},
		{limit("{rate: 1/second, quota: 1/day}"), 5, "write two limits"},
		{limit("{rate: 1/month}"), 5, "as in 200/second"},
		{limit("{rate: -1/second}"), 5, "as in 200/second"},
		{limit("{quota: 50.000/day}"), 5, "as in 50000/day"},
		{limit("{quota: 99999999999999999999/day}"), 5, "as in 50000/day"},
		{limit("{quota: 1/day, burst: 2}"), 5, "`burst` belongs to a rate limit"},
		{limit("{concurrency: 1, deny_when_spent: true}"), 5, "this is a concurrency limit"},
		{limit("{rate: 1/day, algorithm: fixed, burst: 2}"), 5, "only a bucket"},
		{limit("{rate: 1/day, mode: dry}"), 5, "one of enforce, soft, shadow"},
		{limit("{rate: 1/day, replaces: [dayly]}"), 5, `unknown limit "dayly"; did you mean "daily"?`},
		{limit("{rate: 1/day, replaces: [daily]}"), 5, "leads in a circle"},
		{limit("{rate: 1/day, max_share: 10%}"), 5, "only a limit under `shared`"},
		{limit("{rate: 1/day, match: {a: }}"), 5, "a must be a single value, but is empty"},
		{limit("{concurrency: 1, queue: {length: 5}}"), 5, "needs a `length` and a `wait`"},
		{limit("{concurrency: 1, hold: 30}"), 5, "must be a duration"},
		{limit("{quota: 1/day, borrow: {max: 1, settle: bill}}"), 5, "needs a `price`"},
		{limit("{quota: 1/lifetime, borrow: {max: 1}}"), 5, "no next window"},
		{limit("{quota: 1/day, excess: bill}"), 5, "billed at the overage price"},
		{limit("{rate: 100/day, floor: 51}") + "\nregions: [us, eu]", 5, "a floor of 51 in each of 2 regions exceeds the limit of 100"},
		{price("-0.01"), 5, "is negative"},
		{price(`"0,5"`), 5, "with a decimal point"},
		{price(".inf"), 5, "an amount such as"},
		{price("{amount: 1, per: 0}"), 5, "per must be a whole number from 1"},
		{price("{amount: 1, volume: [{unit: 1}]}"), 5, "exactly one of"},
		{price("{volume: [{up_to: 9, unit: 1},\n        {up_to: 9, unit: 1}, {unit: 1}]}"), 6, "tiers are out of order"},
		{price("{graduated: [{unit: 1}, {unit: 2}]}"), 5, "only the last has no `up_to`"},
		{price("{graduated: [{up_to: 9, unit: 1}]}"), 5, "the last tier"},
		{limit("{quota: 5e15/day}"), 5, "from 0 to 1000000000000000 per"},
		{limit("{quota: 1_000_000_000_000_001/day}"), 5, "from 0 to 1000000000000000 per"},
		{limit("{quota: -1/day}"), 5, "from 0 to 1000000000000000 per"},
		{limit("{rate: 1e400/second}"), 5, "from 0 to 1000000000000000 per"},
		{limit("{concurrency: 5e15}"), 5, "from 0 to "},
		{limit("{quota: 1.5/day}"), 5, "a whole number per"},
		{"plans:\n  a: {fee: 5}", 2, "no currency"},
		{"plans:\n  a: {limits: {q: {quota: 1/day, overage: {price: 1}}}}", 2, "no currency"},
		{"plans:\n  a: {currency: USX}", 2, `unknown currency "USX"`},
		{"shared:\n  q: {quota: 1/day, overage: {price: 1}}", 2, "no tenant to bill"},
		{"plans:\n  a: {extends: b}\n  b: {extends: a}", 3, "in a circle"},
		{"plans: {pro: {}}\ndefault_plan: pr", 2, `did you mean "pro"?`},
		{"```yaml\nplans: {a: {}}\n```", 1, "remove the Markdown fence"},
		{"plans:\n  a:\n    currency:\u00a0EUR\n    fee: 5", 4, "line 3 has a no-break space"},
		{"plans:\n  a: {on_change: split}", 2, "one of keep, prorate"},
		{"plans:\n  a:\n    from: {01/02/2027: {headers: none}}", 3, "write year-month-day"},
		{"plans:\n  a:\n    from: {2027-02-30: {headers: none}}", 3, "is not a date"},
		{"plans:\n  a:\n    from: {2027-02-01T09:00:00Z: {headers: none}}", 3, "with no time"},
		{"plans:\n  a:\n    from: {0027-02-01: {headers: none}}", 3, "from 1971 to 2199"},
		{"plans:\n  a:\n    from: {2027-02-01: {}, 2027-2-1: {}}", 3, "given twice"},
		{"plans:\n  a:\n    from: 2027-02-01", 3, "must be a mapping"},
		{"plans:\n  a:\n    from: {2027-02-01: {currency: EUR}}", 3, `from "2027-02-01": unknown key "currency"`},
		{"plans:\n  a:\n    from: {2027-02-01: {fee: 5}}", 3, "no currency"},
		{"plans:\n  a: {limits: {q: {quota: 1/day}}}\n  b: {extends: a, from: {2027-02-01: {limits: {qq: {alerts: 80}}}}}", 3, "a limit needs a"},
		{"plans:\n  a: {limits: {r: {rate: 1/s}}, from: {2027-02-01: {limits: {r: null}}}}\n  b: {extends: a, limits: {r: {burst: 2}}}", 3, `as it inherits from "2027-02-01", limit "r"`},
		{"plans:\n  a:\n    from: {" + strings.ReplaceAll("2027-1-1 2027-1-2 2027-1-3 2027-1-4 2027-1-5 2027-1-6 2027-1-7 2027-1-8 2027-1-9 "+
			"2027-2-1 2027-2-2 2027-2-3 2027-2-4 2027-2-5 2027-2-6 2027-2-7 2027-2-8 ", " ", ": {}, ") + "}", 3, "more than 16 dates"},
		{"plans: {a: {}, b: {limits: {r: {rate: 1/s}}}}\ntenants:\n  t: {limits: {rr: {burst: 2}}}", 3, "a limit needs a"},
		{"shared: {r: {rate: 1/s}}\ntenants:\n  t: {limits: {own: {rate: 2/s}}}", 3, "the policy has none"},
		{"plans: {pro: {}}\ntenants:\n  a: {}", 3, "needs a `plan`"},
		{"plans: {pro: {}}\ntenants:\n  a: {plan: pro, timezone: Local}", 3, "unknown time zone"},
		{"plans: {pro: {}}\ntenants:\n  a: {plan: pro, billing_day: 32}", 3, "from 1 to 31"},
		{"plans: {pro: {}}\nregions: [us]\ntenants:\n  a: {plan: pro, home: mars}", 4, `unknown region "mars"`},
		{"plans: {pro: {}}\nprivate: [path]", 2, "only attributes"},
		{"plans: {pro: {}}\nmeters:\n  a: {sum: [{meter: a}]}", 3, "is derived too"},
		{"plans: {pro: {}}\nendpoints:\n  a: {route: \"GET /{x}\"}\n  b: {route: \"GET /{y}/\"}", 4, `the same as one of endpoint "a"`},
	} {
		_, err := policy.Parse("p.yaml", []byte(c.text))
		if got := fmt.Sprint(err); !strings.HasPrefix(got, fmt.Sprintf("p.yaml:%d:", c.line)) || !strings.Contains(got, c.want) || strings.Contains(got, "\n") {
			t.Errorf("%.200s\n got: %s\nwant: one fault on line %d with %q", c.text, got, c.line, c.want)
		}
	}
	if _, err := policy.Parse("p.yaml", make([]byte, policy.MaxBytes+1)); !strings.Contains(fmt.Sprint(err), "larger than the limit of 32 MiB") {
		t.Errorf("an oversized policy gave %v", err)
	}
}

func TestRequestsPastABoundNameTheField(t *testing.T) {
	many := map[string]string{}
	for i := range policy.MaxAttributes + 1 {
		many[fmt.Sprint(i)] = "v"
	}
	h := historyOf(t, everything(t))
	for field, req := range map[string]policy.Request{
		"tenant":          {Tenant: strings.Repeat("a", policy.MaxFieldLength+1)},
		"app":             {App: "a\x00b"},
		"endpoint":        {Endpoint: "\xff"},
		"path":            {Path: strings.Repeat("/", policy.MaxPathLength+1)},
		"attributes":      {Attributes: many},
		"attributes.user": {Attributes: map[string]string{"user": strings.Repeat("a", policy.MaxValueLength+1)}},
		"usage.tokens":    {Usage: map[string]int64{"tokens": policy.MaxAmount + 1}},
		"usage":           {Usage: map[string]int64{"": 1}},
	} {
		err := h.Match(&req, 0, &policy.Match{})
		if fault, ok := errors.AsType[*policy.FieldError](err); !ok || fault.Field != field {
			t.Errorf("got %v, want a fault of %s", err, field)
		}
	}
}

// FuzzParse holds that any text is either refused at a place in the file, or is a policy that works.
// Run FuzzParse with -fuzzminimizetime 0: by default, shrinking each find from the long seed takes up to a minute.
func FuzzParse(f *testing.F) {
	f.Add(everything(f), "/search/x")
	f.Add("x-a: &a {rate: 1/s}\nshared: {a: {<<: *a, match: {path: /a*b}, per: path}}", "/a%2f../b")
	located := regexp.MustCompile(`^p\.yaml(:\d+:\d+)?: `)
	f.Fuzz(func(t *testing.T, text, path string) {
		p, err := policy.Parse("p.yaml", []byte(text))
		if err != nil {
			if !located.MatchString(err.Error()) {
				t.Fatalf("the fault has no place: %v", err)
			}
			return
		}
		p.Lint()
		if changes := policy.Diff(p, parse(t, text)); len(changes) > 0 {
			t.Fatalf("the policy differs from itself: %v", changes)
		}
		var m policy.Match
		req := policy.Request{Tenant: "acme", Method: "GET", Path: path, Attributes: map[string]string{"phone": "1"}}
		if historyOf(t, text).Match(&req, 1, &m) == nil && slices.ContainsFunc(m.Limits, func(a policy.Applied) bool { return a.Units < 0 || a.Limit.Units < 0 }) {
			t.Fatalf("negative units in %+v", m.Limits)
		}
	})
}
