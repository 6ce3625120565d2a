package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"quotaledger/policy"
)

const blockPolicy = "default_plan: p\nprivate: [phone]\nendpoints: {search: {route: GET /search}}\nplans: {p: {limits: {r: {rate: 1/second}}}}\n"

func blockHistory(t testing.TB) *policy.History {
	h := policy.NewHistory(policy.PrivateKey{ID: "k", Secret: []byte("a secret for private attributes")})
	if err := h.AddRelease(policy.Release{Version: 1, Policy: parse(t, blockPolicy)}); err != nil {
		t.Fatal(err)
	}
	return h
}

func addBlock(t testing.TB, h *policy.History, tenant, id string, expires policy.Instant, match ...string) policy.Control {
	t.Helper()
	c := policy.Control{Kind: policy.Block, Tenant: tenant, ID: id, At: 1, Expires: expires}
	var err error
	if c.Match, c.Hashed, _, err = h.BlockMatch(pairs(match), 1); err == nil {
		err = h.AddControl(c)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestABlockMatchesChecksThatHaveAllOfItsValues(t *testing.T) {
	h := blockHistory(t)
	addBlock(t, h, "acme", "key", policy.Forever, "app=k7")
	addBlock(t, h, "acme", "both", policy.Forever, "method=get", "endpoint=search", "ip=10.0.0.1")
	addBlock(t, h, "acme", "expired", 50, "app=old")
	addBlock(t, h, "globex", "whole", policy.Forever)
	phone := addBlock(t, h, "", "phone", policy.Forever, "phone=555")
	if stored := phone.Match[0].Value; !strings.HasPrefix(stored, "k:") || !h.SameValue("phone", "555", stored) || h.SameValue("phone", "556", stored) {
		t.Errorf("the phone is stored as %q", stored)
	}
	ended := addBlock(t, h, "acme", "ended", policy.Forever, "phone="+phone.Match[0].Value, "app=web")
	addBlock(t, h, "acme", "shorter", 200, "phone=555", "app=web")
	ended.Ended = 60
	succeed(t, h.AddControl(ended))
	check := func() {
		t.Helper()
		for _, c := range []struct {
			request policy.Request
			want    string
		}{
			{policy.Request{Tenant: "acme", App: "k7"}, "key"},
			{policy.Request{Tenant: "other", App: "k7"}, ""},
			{policy.Request{Tenant: "acme", Attributes: pairs([]string{"app=k7"})}, ""},
			{policy.Request{Tenant: "acme", Method: "GET", Path: "/search", Attributes: pairs([]string{"ip=10.0.0.1"})}, "both"},
			{policy.Request{Tenant: "acme", Method: "GET", Path: "/search"}, ""},
			{policy.Request{Tenant: "acme", App: "old"}, ""},
			{policy.Request{Tenant: "globex"}, "whole"},
			{policy.Request{Attributes: pairs([]string{"phone=555"})}, "phone"},
			{policy.Request{Tenant: "acme", App: "web", Attributes: pairs([]string{"phone=555"})}, "shorter"},
			{policy.Request{Tenant: "acme", Attributes: pairs([]string{"phone=556"})}, ""},
		} {
			if got := h.BlockOf(matchOf(t, h, c.request, 100), 100); got != c.want {
				t.Errorf("%+v is blocked by %q, want %q", c.request, got, c.want)
			}
		}
	}
	check()
	// A hash goes on matching after the policy has stopped hashing.
	succeed(t, h.AddRelease(policy.Release{Version: 2, Effective: 70, Policy: parse(t, strings.Replace(blockPolicy, "private: [phone]\n", "", 1))}))
	check()
}

func BenchmarkBlockOf(b *testing.B) {
	for _, blocks := range []int{0, 1, 10_000} {
		b.Run(fmt.Sprint(blocks), func(b *testing.B) {
			h, m := blockHistory(b), new(policy.Match)
			for i := range blocks {
				addBlock(b, h, "acme", fmt.Sprint(i), policy.Forever, fmt.Sprint("app=key-", i))
			}
			if err := h.Match(&policy.Request{Tenant: "acme", App: "web", Attributes: pairs([]string{"ip=10.0.0.1"})}, 100, m); err != nil {
				b.Fatal(err)
			}
			for b.ReportAllocs(); b.Loop(); {
				h.BlockOf(m, 100)
			}
		})
	}
}
