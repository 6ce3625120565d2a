package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"quotaledger/policy"
)

func TestAMisspeltRangeIsNamed(t *testing.T) {
	for match, want := range map[string]string{
		"ip: {not: 198.51.100.64/26}":                 "warning: \"ip\" is compared with 198.51.100.64/26 as text, which no address equals; write {cidr: [198.51.100.64/26]}",
		`ip: [a, "2001:db8::/32"]`:                    "write {cidr: [2001:db8::/32]}",
		"masked_remote_address: 198.51.100.0/24":      "<nil> []",
		"ip: {cidr: 10.0.0.0/8, not: 10.0.0.1}":       "<nil> []",
		"ip: {cidr: 198.51.100.70/26}":                "write 198.51.100.64/26 for the range, or 198.51.100.70 for the one address",
		"ip: {cidr: 10.0.0.0/33}":                     "cidr must be a range such as",
		"ip: {cidr: []}":                              "give at least one range",
		"ip: {not: {}}":                               "must be a value, a list or {cidr: ...}",
		"ip: {not: {cdir: 10.0.0.0/8}}":               `did you mean "cidr"?`,
		"ip: {is: a, cidr: 10.0.0.0/8}":               "list both under `is`",
		"path: {cidr: 10.0.0.0/8}":                    "never an IP address",
		"ip: {is: 10.0.0.1, not: {cidr: 10.0.0.0/8}}": "can never match",
	} {
		var findings []policy.Finding
		p, err := policy.Parse("p.yaml", []byte("shared: {l: {rate: 1/second, match: {"+match+"}}}"))
		if err == nil {
			findings = p.Lint()
		}
		if got := fmt.Sprintf("%v %v", err, findings); !strings.Contains(got, want) {
			t.Errorf("%s\n got: %s\nwant: %s", match, got, want)
		}
	}
}

func TestADiffShowsOtherRangesAndNotOtherSpellings(t *testing.T) {
	with := func(ranges string) *policy.Policy {
		return parse(t, "shared: {l: {rate: 1/second, match: {ip: {not: {cidr: "+ranges+"}}}}}")
	}
	old := with("10.0.0.0/8")
	if changes := policy.Diff(old, with(`[10.1.0.0/16, "::ffff:10.0.0.0/104"]`)); len(changes) != 0 {
		t.Errorf("the same addresses give %v", changes)
	}
	if got := fmt.Sprint(policy.Diff(old, with("10.0.0.0/9"))); !strings.Contains(got, "{ip: {not: {cidr: [10.0.0.0/9]}}}") {
		t.Errorf("other addresses give %s", got)
	}
}
