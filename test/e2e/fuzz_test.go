//go:build real

package e2e

import (
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"quotaledger/test/storetest"
)

var (
	fuzzExamples = flag.Int("fuzz-examples", 20, "how many requests each route gets")
	fuzzSeed     = flag.Int("fuzz-seed", 1, "chooses those requests")
)

const fuzzPolicy = `
private: [user]
keep: [model]
meters:
  cost: {currency: USD, sum: [{meter: tokens, price: 0.001}]}
plans:
  pro:
    currency: USD
    fee: 10.00
    negotiable: {discount: 20%}
    limits:
      rps: {rate: 100/second}
      daily: {quota: 100/day, overage: {price: 0.10}, adjustable: {max: 1000}}
      each: {quota: 50/month, per: [app]}
      spend: {quota: 5.00/month, meter: cost}
tenants:
  acme: {plan: pro}
  globex: {plan: pro}
`

// likelyValues are, by field, values that get a request past its first checks, and some at the edges.
func likelyValues() map[string][]any {
	now := time.Now().UTC()
	times := []any{"", now.Format(time.RFC3339), now.AddDate(0, 0, -2).Format(time.DateOnly), now.AddDate(0, 1, 0).Format(time.RFC3339), "1970-01-02", "2199-12-31"}
	amounts := []any{"1", "20", "-1", "0", "2.50", "9223372036854775807", "1000000000000000000000"}
	ids := []any{"a", "b", "c/d"}
	for i := range 40 {
		ids = append(ids, strconv.Itoa(i))
	}
	return map[string][]any{
		"tenant": {"acme", "globex"}, "id": ids, "reason": {"why"}, "plan": {"pro"}, "limit": {"rps", "daily", "each", "spend"},
		"subject": {map[string]any{}, map[string]any{"app": "web"}}, "match": {map[string]any{"app": "web"}, map[string]any{"user": "u"}},
		"at": times, "from": times, "to": times, "expires_at": append(times, "never"), "time": times[1:2],
		"grant": amounts, "amount": amounts, "value": amounts, "paid": amounts, "discount": {"10%", "0%", "100%"},
		"step": {"hour", "day", "month"}, "group_by": {[]any{"app"}, []any{"model", "endpoint"}}, "ids": {[]any{"a"}, []any{"b", "c/d"}},
		"after": {""}, "page_size": {1, 1000}, "release": {0, 1, 2},
	}
}

// likelyForms are, by message, the sets of further fields that go together.
var likelyForms = map[string][][]string{
	"AdjustRequest":   {{"limit", "grant"}, {"limit", "subject", "grant", "expires_at", "paid"}, {"limit", "usage"}, {"amount"}, {"amount", "at"}},
	"DiscountRequest": {{"discount"}, {"discount", "at", "expires_at"}},
	"VoidRequest":     {{"ids"}},
	"OverrideRequest": {{"limit"}, {"limit", "subject", "expires_at"}},
	"ResetRequest":    {{"limit"}, {"limit", "subject"}},
}

// withLikelyValues makes the fuzzer choose among those values, which random text would never meet. A request keeps
// its fields that have none.
func withLikelyValues(doc map[string]any) {
	likely := likelyValues()
	always := map[string]bool{"tenant": true, "id": true, "reason": true, "value": true, "match": true, "from": true, "time": true}
	schemas := doc["components"].(map[string]any)["schemas"].(map[string]any)
	for name, schema := range schemas {
		schema := schema.(map[string]any)
		if !strings.HasSuffix(name, "Request") && name != "Event" {
			continue
		}
		required, properties := []string{}, schema["properties"].(map[string]any)
		for field := range properties {
			if values := likely[field]; values != nil {
				properties[field] = map[string]any{"enum": values}
			}
			if always[field] {
				required = append(required, field)
			}
		}
		slices.Sort(required)
		schema["required"] = required
		if name == "AdjustRequest" {
			// Elsewhere, usage is a map.
			properties["usage"] = properties["grant"]
		}
		var forms []any
		for _, form := range likelyForms[name] {
			fields, some := slices.Concat(required, form), map[string]any{"dry_run": properties["dry_run"]}
			for _, field := range fields {
				some[field] = properties[field]
			}
			forms = append(forms, map[string]any{"type": "object", "required": fields, "properties": some, "additionalProperties": false})
		}
		if forms != nil {
			schemas[name] = map[string]any{"anyOf": forms}
		}
	}
	for _, operations := range doc["paths"].(map[string]any) {
		for _, operation := range operations.(map[string]any) {
			parameters, _ := operation.(map[string]any)["parameters"].([]any)
			for _, parameter := range parameters {
				parameter := parameter.(map[string]any)
				if name := parameter["name"].(string); likely[name] != nil {
					schema := parameter["schema"].(map[string]any)
					schema["enum"], parameter["required"] = likely[name], always[name]
				}
			}
		}
	}
}

func TestNoRequestFromTheOpenAPIFileIsAServerError(t *testing.T) {
	t.Parallel()
	fuzzer := storetest.Program(t, "schemathesis")
	s := newSystem(t, stores{})
	s.writePolicy(fuzzPolicy)
	s.dev.start()
	s.dev.awaitHealthy()
	response, err := http.Get("http://" + s.dev.http + "/openapi.json")
	must(t, err)
	defer response.Body.Close()
	served, err := io.ReadAll(response.Body)
	must(t, err)
	var doc map[string]any
	must(t, json.Unmarshal(served, &doc))
	withLikelyValues(doc)
	likely, err := json.Marshal(doc)
	must(t, err)

	for _, pass := range []struct {
		file     []byte
		mode     string
		examples int
	}{{likely, "positive", *fuzzExamples}, {served, "all", *fuzzExamples / 2}} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "openapi.json"), pass.file, 0o600))
		// One worker, because the fuzzer parses Python source, and in 3.11 the parser fails when two threads use it at once.
		t.Log(runIn(t, dir, []string{"no_proxy=127.0.0.1"}, fuzzer, "run", "openapi.json", "--url", "http://"+s.dev.http, "--phases", "fuzzing", "--mode", pass.mode,
			"--checks", "not_a_server_error,content_type_conformance,response_schema_conformance", "--max-redirects", "0", "--workers", "1",
			"--max-examples", strconv.Itoa(pass.examples), "--seed", strconv.Itoa(*fuzzSeed), "--no-shrink", "--generation-database", "none",
			"--request-timeout", "120", "--suppress-health-check", "all", "--warnings", "off", "--no-color").expect(0).stdout)
	}
	calls := strings.Join(regexp.MustCompile(`(?m)^quotaledger_api_calls_total.*`).FindAllString(s.dev.metrics(), -1), "\n")
	t.Log(calls)
	for _, method := range []string{"Events/Send", "Adjustments/Adjust", "Controls/SetOverride", "Controls/SetBlock", "Controls/ResetLimit", "Reports/Preview"} {
		if !strings.Contains(calls, `{code="OK",method="`+method+`"}`) {
			t.Errorf("no request got past the checks of %s", method)
		}
	}
	s.verify()
}
