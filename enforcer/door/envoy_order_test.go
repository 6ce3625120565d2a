package door

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"quotaledger/policy/fromenvoy"
)

const tangled = `
default_plan: p
meters:
  units: {sum: [{meter: in, times: 3}, {meter: out, times: 15}, {meter: out, times: 5, match: {model: big}}]}
  cost:
    currency: USD
    sum:
      - {meter: in, less: [cached], match: {model: big}, price: 0.02}
      - {meter: in, match: {model: {not: big}}, price: 0.01}
      - {meter: cached, price: 0.001}
      - {meter: out, match: {model: [big, small]}, price: 0.05}
plans:
  p:
    currency: USD
    limits:
      calls: {quota: 30/day, precision: exact}
      twin: {quota: 30/day, precision: exact}
      pace: {rate: 20/minute, per: [model], precision: exact}
      slots: {concurrency: 3, hold: 1m, match: {model: small}}
      units: {quota: 200/day, meter: units, precision: exact}
      spend: {quota: 0.60/month, meter: cost, deny_when_spent: true, precision: exact}
      big: {quota: 9/hour, match: {model: big}, quota_mode: true, precision: exact}
      small: {quota: 9/day, match: {model: small}, quota_mode: true, precision: exact}
      staff: {unlimited: true, match: {app: admin}, replaces: [pace]}
`

// randomDescriptor returns a descriptor of one of two tenants, whose names start with a prefix.
func randomDescriptor(random *rand.Rand, prefix string) *descriptor {
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	pairs := []string{"tenant", prefix + pick("a", "a", "a", "b")}
	for _, pair := range [][2]string{
		{"model", pick("", "big", "big", "small", "small", "new")}, {"app", pick("", "", "", "", "admin")},
		{keyMeter, pick("", "", "in", "out", "cached")}, {keyHappened, pick("", "", "", "", "", "true", "false")},
	} {
		if pair[1] != "" {
			pairs = append(pairs, pair[:]...)
		}
	}
	d := entries(pairs...)
	if random.IntN(4) > 0 {
		adding(uint64(random.IntN(4)*random.IntN(5)), d)
	}
	d.IsNegativeHits = random.IntN(8) == 0
	if random.IntN(10) == 0 {
		d.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: uint32(random.IntN(9)), Unit: typev3.RateLimitUnit_HOUR}
	}
	return d
}

// Each seed is a story of several calls, told to fresh tenants with the descriptors in a different order each time.
func TestEnvoysAnswerNeverDependsOnTheOrderOfDescriptors(t *testing.T) {
	s := serve(t, tangled, Options{LegacyHeaders: true})
	reasons := map[any]int{}
	tell := func(seed, telling uint64) (transcript []any) {
		random, shuffle := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, telling))
		prefix := fmt.Sprint(seed, "-", telling, "-")
		for range 6 {
			descriptors := make([]*descriptor, 2+random.IntN(3))
			order := shuffle.Perm(len(descriptors))
			for _, at := range order {
				descriptors[at] = randomDescriptor(random, prefix)
			}
			response := s.envoy(0, descriptors...)
			reason := response.GetDynamicMetadata().AsMap()["reason"]
			reasons[reason]++
			transcript = append(transcript, response.GetOverallCode().String(), reason, fmt.Sprint(response.GetResponseHeadersToAdd()))
			for _, at := range order {
				transcript = append(transcript, response.GetStatuses()[at].String())
			}
		}
		for _, tenant := range []string{prefix + "a", prefix + "b"} {
			transcript = append(transcript, strings.ReplaceAll(s.http("GET", "/v1/usage?tenant="+tenant, "").Body.String(), prefix, ""))
		}
		return transcript
	}
	for seed := range uint64(100) {
		first := tell(seed, 1)
		for _, telling := range []uint64{2, 3} {
			equal(t, fmt.Sprint("seed ", seed), tell(seed, telling), first)
		}
	}
	for _, reason := range []string{"ok", "quota", "rate", "concurrency", "unpriced"} {
		if reasons[reason] == 0 {
			t.Errorf("no call was answered %s: %v", reason, reasons)
		}
	}
}

func TestEnvoyLookBesideAPlainDescriptorIsOverInEitherOrder(t *testing.T) {
	s := serve(t, edge, Options{})
	s.envoy(0, adding(1200, entries("tenant", "writer", keyMeter, "tokens", keyHappened, "true")))
	pair := []*descriptor{entries("tenant", "writer"), adding(0, entries("tenant", "writer", keyMeter, "tokens"))}
	for range 2 {
		s.leaves(s.envoy(0, pair...), codeOver, 0)
		slices.Reverse(pair)
	}
}

func TestATranslatedCatchAllCountsAnEmptyValue(t *testing.T) {
	config := "domain: edge\ndescriptors:\n"
	keys := []string{"tenant", "app", "endpoint", "method", "path", "user"}
	for _, key := range keys {
		config += fmt.Sprintf("- {key: %s, rate_limit: {unit: day, requests_per_unit: 2}}\n- {key: %[1]s, value: VIP}\n", key)
	}
	translated, err := fromenvoy.Translate(fromenvoy.File{Name: "edge.yaml", Text: []byte(config)})
	must(t, err)
	s := serve(t, string(translated), Options{})
	for _, key := range keys {
		s.leaves(s.envoy(0, entries(key, "")), codeOK, 1)
		s.leaves(s.envoy(0, entries(key, "")), codeOK, 0)
		s.leaves(s.envoy(0, entries(key, "")), codeOver, 0)
		s.leaves(s.envoy(0, entries(key, "other")), codeOK, 1)
	}
}

func TestAnEmptyTenantIsStillNoTenant(t *testing.T) {
	s := serve(t, plans+"default_plan: pro\nshared: {each: {rate: 9/day, per: [tenant]}}", Options{})
	equal(t, "reason", s.envoy(0, entries("tenant", "")).GetDynamicMetadata().AsMap()["reason"], any("unknown_tenant"))

	s = serve(t, "unmatched: allow\nshared: {anonymous: {rate: 1/day, match: {tenant: {present: false}}}}", Options{})
	s.leaves(s.envoy(0, entries("tenant", "")), codeOK, 0)
	s.leaves(s.envoy(0, entries("tenant", "")), codeOver, 0)
}

func TestNoDoorAsksForARetryThatCannotHelp(t *testing.T) {
	s := serve(t, "default_plan: p\nplans: {p: {limits: {none: {quota: 0/day}}}}", Options{})
	s.expect(s.http("POST", "/v1/check", `{"tenant": "acme"}`), 200, `"reason":"quota"`, `"retry_after":"0s"`)
	refused := s.http("GET", "/v1/auth", "", "Quotaledger-Tenant", "acme")
	s.expect(refused, 429)
	equal(t, "forward-auth", refused.Header().Get("Retry-After"), "")
	equal(t, "Envoy", strings.Contains(s.envoy(0, entries("tenant", "acme")).String(), "Retry-After"), false)
}
