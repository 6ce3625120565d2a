//go:build real

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"quotaledger/test/servers"
	"quotaledger/test/standin"
)

// Each call of these tests names a model of its own, by which both the ledger and the stand-in tell it from the others.
// The prices are high, so that a cent is a few tokens.
const llmPolicy = `
meters:
  cost:
    currency: USD
    sum:
      - {meter: input_tokens, less: [cached_tokens, cache_write_tokens], match: {model: {not: unpriced}}, price: {amount: 300, per: 1000000}}
      - {meter: cached_tokens, match: {model: {not: unpriced}}, price: {amount: 30, per: 1000000}}
      - {meter: cache_write_tokens, match: {model: {not: unpriced}}, price: {amount: 375, per: 1000000}}
      - {meter: output_tokens, match: {model: {not: unpriced}}, price: {amount: 1500, per: 1000000}}
endpoints:
  reports: {route: "POST /reports"}
plans:
  capped:
    currency: USD
    limits:
      spend: {quota: 0/month, meter: cost, overage: {max: 1.00}, excess: bill, match: {endpoint: {not: reports}}}
      reports: {concurrency: 2, hold: 1h, match: {endpoint: reports}}
      tokens: {quota: 1000000/month, meter: tokens}
      bytes: {quota: 1000000/month, meter: bytes}
  open:
    currency: USD
    limits:
      spend: {quota: 0/month, meter: cost, overage: {}}
      calls: {quota: 1000000/month}
      input: {quota: 1000000/month, meter: input_tokens}
      cached: {quota: 1000000/month, meter: cached_tokens}
      written: {quota: 1000000/month, meter: cache_write_tokens}
      output: {quota: 1000000/month, meter: output_tokens}
      paced: {rate: 1/second, match: {model: paced-*}, per: [model]}
      slot: {concurrency: 1, hold: 1h, match: {model: one-at-a-time}}
      brief: {concurrency: 1, hold: 3s, match: {model: killed-*}, per: [model]}
tenants:
  acme: {plan: capped, timezone: NOON}
  globex: {plan: open, timezone: NOON}
`

const dollar = 1_000_000_000

// llmCost is what llmPolicy asks for some usage, in billionths of a dollar.
func llmCost(u standin.Usage) int64 {
	return (u.Input-u.Cached-u.CacheWrite)*300_000 + u.Cached*30_000 + u.CacheWrite*375_000 + u.Output*1_500_000
}

var streamingAPIs = []string{"chat", "responses", "messages"}

// llmRig is deploy/envoy/llm.yaml in Envoy, between the providers' own clients and the stand-in.
type llmRig struct {
	*llmClients
	s        *system
	enforcer *process
	provider *standin.Server
	upstream *httptest.Server
	envoy    *servers.Envoy
}

func TestLLMCallsThroughEnvoy(t *testing.T) {
	t.Parallel()
	r := &llmRig{provider: &standin.Server{}}
	r.s = newSystem(t, stores{env: []string{"QUOTALEDGER_ENFORCER_EXT_PROC_MAX_REQUEST_BYTES=200000"}})
	r.s.writePolicy(strings.ReplaceAll(llmPolicy, "NOON", noon.Location().String()))
	r.s.dev.start()
	r.s.dev.awaitHealthy()
	r.enforcer = r.s.startEnforcer("door")
	r.upstream = httptest.NewServer(r.provider)
	t.Cleanup(r.upstream.Close)
	r.envoy = startEnvoy(t, r.s.dir, "llm.yaml", r.upstream, r.enforcer)
	r.llmClients = startLLMClients(t, r.envoy.Addr)

	// The first two need tenants that have spent nothing, and the last two break what the others use.
	t.Run("the bill equals the provider's counts", r.billsWhatTheProviderCounted)
	t.Run("parallel streams hold a cap", r.holdsACap)
	t.Run("a refusal raises the client's own error", r.refuses)
	t.Run("a client retries what can succeed", r.retriesARate)
	t.Run("a stream holds its slot until it ends", r.holdsASlot)
	t.Run("an answer without usage is charged an estimate", r.estimates)
	t.Run("a caller that leaves before the answer pays its input", r.chargesAnUnansweredCall)
	t.Run("so does a call that is cut before its output", r.chargesACallCutBeforeItsOutput)
	t.Run("an upstream error costs nothing", r.refundsErrors)
	t.Run("any API frees its slots", r.servesAnyAPI)
	t.Run("no prompt or answer is kept", r.keepsNoText)
	t.Run("a killed enforcer leaves the estimates", r.survivesAKill)
	t.Run("an upstream that is down costs nothing", r.refundsAnOutage)
	r.s.verify()
}

// patientEnvoy returns a file of deploy/envoy without the short timeouts that a slow machine would pass.
func patientEnvoy(t *testing.T, file string) string {
	t.Helper()
	return regexp.MustCompile(`timeout: 10?s\b`).ReplaceAllString(readFile(t, "deploy/envoy/"+file), "timeout: 60s")
}

func startEnvoy(t *testing.T, dir, file string, backend *httptest.Server, enforcer *process) *servers.Envoy {
	t.Helper()
	envoy, err := servers.StartEnvoy(dir, patientEnvoy(t, file), backend.Listener.Addr().String(), enforcer.grpc)
	must(t, err)
	t.Cleanup(func() {
		if envoy.Kill(); t.Failed() {
			t.Logf("the log of Envoy on %s ends with:\n%s", file, envoy.Tail())
		}
	})
	return envoy
}

// llmCharge is what the ledger has for a model.
type llmCharge struct {
	// Usage and requests are kept only for globex.
	standin.Usage
	requests int64
	// cost is what is charged now, and reserved what the checks alone charged.
	cost, reserved int64
	// outcome is that of one of its calls.
	outcome string
}

// charges waits until the ledger has so many settlements of each call's model, and returns what each model is charged.
func (r *llmRig) charges(t *testing.T, settlements uint64, calls ...llmCall) map[string]llmCharge {
	t.Helper()
	const query = `SELECT attributes['model'], uniqExactIf(decision_id, outcome != 'unsettled'),
			sumIf(units, limit_name = 'input'), sumIf(units, limit_name = 'cached'), sumIf(units, limit_name = 'written'),
			sumIf(units, limit_name = 'output'), sumIf(units, limit_name = 'calls'), sumIf(units, limit_name = 'spend'),
			sumIf(units, limit_name = 'spend' AND kind != 'settlement'), any(toString(outcome))
		FROM usage_entries JOIN (SELECT decision_id, attributes, outcome FROM reservations) AS r USING decision_id GROUP BY 1`
	charges := map[string]llmCharge{}
	read := func() bool {
		rows, err := r.s.ledger.Query(t.Context(), query)
		must(t, err)
		defer rows.Close()
		for rows.Next() {
			var model string
			var settled uint64
			var c llmCharge
			must(t, rows.Scan(&model, &settled, &c.Input, &c.Cached, &c.CacheWrite, &c.Output, &c.requests, &c.cost, &c.reserved, &c.outcome))
			if settled >= settlements {
				charges[model] = c
			}
		}
		must(t, rows.Err())
		return !slices.ContainsFunc(calls, func(c llmCall) bool { _, found := charges[c.Model]; return !found })
	}
	eventually(t, "the calls are in the ledger", read)
	read() // A settlement may have arrived between the query's reads of its two views.
	return charges
}

// served waits until the stand-in has ended every call of a model, and returns its counts.
func (r *llmRig) served(t *testing.T, model string) standin.Tally {
	t.Helper()
	eventually(t, "the upstream has ended the calls of "+model, func() bool { return r.provider.Tally(model).Open == 0 })
	return r.provider.Tally(model)
}

// expectBill fails the test unless a tenant's bill is so many billionths, to the cent.
func (r *llmRig) expectBill(t *testing.T, tenant string, cost int64) {
	t.Helper()
	cents := (cost + dollar/200) / (dollar / 100)
	response, err := (&http.Client{Timeout: waitLimit}).Get("http://" + r.s.dev.http + "/v1/preview?tenant=" + tenant)
	must(t, err)
	defer response.Body.Close()
	bill, err := io.ReadAll(response.Body)
	must(t, err)
	if want := fmt.Sprintf(`"total":"%d.%02d"`, cents/100, cents%100); !bytes.Contains(bill, []byte(want)) {
		t.Errorf("the bill of %s is %s, want %s", tenant, bill, want)
	}
}

func (r *llmRig) billsWhatTheProviderCounted(t *testing.T) {
	var calls []llmCall
	for _, kind := range []llmCall{
		{API: "chat"}, {API: "chat", Stream: true}, {API: "chat", Stream: true, AskUsage: true},
		{API: "responses"}, {API: "responses", Stream: true}, {API: "messages"}, {API: "messages", Stream: true}, {API: "embeddings"},
	} {
		for _, script := range []standin.Script{{}, {Piece: 7}, {Encoding: "gzip"}, {Encoding: "deflate", Piece: 7}} {
			n := int64(len(calls))
			script.Output, script.Cached, script.CacheWrite = 10+n, 2*n, 50-n
			kind.Model, kind.Script = fmt.Sprintf("%s-%d", kind.API, n), script
			calls = append(calls, kind)
		}
	}
	// This request comes to the enforcer in many pieces.
	calls = append(calls, llmCall{API: "chat", Model: "long", Stream: true, Prompt: strings.Repeat(" international", 13_000), Script: standin.Script{Output: 500}})

	seen, charges := r.make(t, calls...), r.charges(t, 1, calls...)
	var total int64
	for i, call := range calls {
		served := r.served(t, call.Model)
		total += llmCost(served.Usage)
		want := llmSeen{Attempts: 1, Tokens: served.Output, Usage: served.Usage}
		if call.API == "chat" && call.Stream && !call.AskUsage {
			want.Usage = standin.Usage{}
		}
		equal(t, call.Model+": what the caller saw", seen[i], want)
		got := charges[call.Model]
		equal(t, call.Model+": the charge", got, llmCharge{Usage: served.Usage, requests: 1, cost: llmCost(served.Usage), reserved: got.reserved, outcome: "settled"})
		key := "Bearer key-for-openai"
		if call.API == "messages" {
			key = "key-for-anthropic"
		}
		equal(t, call.Model+": the key that went upstream", served.Key, key)
	}
	r.expectBill(t, "globex", total)
}

func (r *llmRig) holdsACap(t *testing.T) {
	// Each stream costs 0.345, and words of one letter make its estimate too low.
	call := llmCall{Tenant: "acme", Model: "capped", Stream: true, Limit: 190, Prompt: strings.Repeat("a ", 200), Script: standin.Script{Fault: standin.Stall, After: 5}}
	var calls []llmCall
	for i := range 20 {
		call.API = streamingAPIs[i%len(streamingAPIs)]
		calls = append(calls, call)
	}
	wait := r.start(t, calls...)
	eventually(t, "each stream is refused or open", func() bool {
		var refused uint64
		must(t, r.s.ledger.QueryRow(t.Context(), "SELECT count() FROM decisions WHERE tenant = 'acme' AND NOT allowed").Scan(&refused))
		return int(refused)+r.provider.Tally(call.Model).Stalled >= len(calls)
	})
	r.provider.Release()
	var whole int
	for _, seen := range wait() {
		if seen.Error == "" && seen.Tokens == call.Limit {
			whole++
		} else if seen.Error != "RateLimitError" || seen.Attempts != 1 {
			t.Errorf("a caller saw %+v, want the whole answer, or one RateLimitError", seen)
		}
	}
	served := r.served(t, call.Model)
	equal(t, "whole answers", whole, 3)
	equal(t, "calls that went upstream", served.Calls, 3)

	// What was spent is past the cap by no more than the estimates' error just when the estimates are within the cap.
	charge := r.charges(t, uint64(served.Calls), call)[call.Model]
	if charge.reserved > dollar {
		t.Errorf("estimates of %d billionths were admitted, on a cap of a dollar", charge.reserved)
	}
	equal(t, "the charge", charge.cost, llmCost(served.Usage))
	r.expectBill(t, "acme", llmCost(served.Usage))
}

func (r *llmRig) refuses(t *testing.T) {
	const model = "refused"
	refusals := []struct {
		call llmCall
		// class is that of the error, and openAI and anthropic are its type for each client.
		class, openAI, anthropic string
	}{
		{llmCall{Tenant: "acme", Model: model}, "RateLimitError", "insufficient_quota", "rate_limit_error"},
		{llmCall{Tenant: "acme", Model: model, Stream: true}, "RateLimitError", "insufficient_quota", "rate_limit_error"},
		{llmCall{Tenant: "nobody", Model: model}, "AuthenticationError", "authentication_error", "authentication_error"},
		{llmCall{Model: "unpriced"}, "PermissionDeniedError", "invalid_request_error", "permission_error"},
		{llmCall{Model: model, Extra: map[string]any{"model": 7}}, "BadRequestError", "invalid_request_error", "invalid_request_error"},
		{llmCall{Model: model, Prompt: strings.Repeat("a", 200_000)}, "APIStatusError", "invalid_request_error", "invalid_request_error"},
	}
	for _, refusal := range refusals {
		var calls []llmCall
		for _, refusal.call.API = range append(streamingAPIs, "embeddings") {
			calls = append(calls, refusal.call)
		}
		for i, seen := range r.make(t, calls...) {
			want := llmSeen{Attempts: 1, Error: refusal.class, Type: refusal.openAI, Message: seen.Message}
			if calls[i].API == "messages" {
				if want.Type = refusal.anthropic; want.Error == "APIStatusError" { // Only this client has a class for 413.
					want.Error = "ContentTooLargeError"
				}
			}
			equal(t, calls[i].API+": the refusal", seen, want)
		}
	}
	equal(t, "refused calls that went upstream", r.provider.Tally(model).Calls+r.provider.Tally("unpriced").Calls, 0)
}

func (r *llmRig) retriesARate(t *testing.T) {
	for _, api := range []string{"chat", "messages"} {
		round := 0
		eventually(t, "two calls meet in one second", func() bool {
			round++
			call := llmCall{API: api, Model: fmt.Sprint("paced-", api, round), Limit: 5}
			seen := r.make(t, call, call)
			equal(t, api+": errors", seen[0].Message+seen[1].Message, "")
			equal(t, api+": calls that went upstream", r.provider.Tally(call.Model).Calls, 2)
			return t.Failed() || seen[0].Attempts+seen[1].Attempts > 2
		})
	}
}

func (r *llmRig) holdsASlot(t *testing.T) {
	call := llmCall{API: "chat", Model: "one-at-a-time", Stream: true, NoRetries: true, Script: standin.Script{Fault: standin.Stall, After: 5, Output: 10}}
	wait := r.start(t, call, call)
	eventually(t, "one stream is open and one is refused", func() bool {
		return r.provider.Tally(call.Model).Stalled == 1 && len(r.s.rows("SELECT 1 FROM decisions WHERE denied_by = 'slot'")) == 1
	})
	r.provider.Release()
	seen := wait()
	equal(t, "errors", seen[0].Error+seen[1].Error, "RateLimitError")

	// The slot of a stream that ended is free, and then that of one whose caller left.
	r.charges(t, 1, call)
	call.LeaveAfter = 5
	equal(t, "after a whole stream", r.make(t, call)[0].Message, "")
	r.charges(t, 2, call)
	equal(t, "after a dropped stream", r.make(t, call)[0].Message, "")
}

// within reports whether an estimate is at least the real count, and no more than a quarter and a token above it.
func within(estimate, count int64) bool { return count <= estimate && estimate <= count+count/4+1 }

func (r *llmRig) estimates(t *testing.T) {
	const sent = 20
	calls := []llmCall{{API: "embeddings", Model: "embeddings-silent", Script: standin.Script{NoUsage: true}}}
	for _, api := range streamingAPIs {
		// The upstream stalls for good, so a caller that leaves has its tokens only if none was held back.
		calls = append(calls,
			llmCall{API: api, Model: api + "-dropped", Stream: true, LeaveAfter: sent, Script: standin.Script{Fault: standin.Stall, After: sent}},
			llmCall{API: api, Model: api + "-dropped-gzip", Stream: true, LeaveAfter: sent, Script: standin.Script{Fault: standin.Stall, After: sent, Encoding: "gzip"}},
			llmCall{API: api, Model: api + "-cut", Stream: true, NoRetries: true, Script: standin.Script{Fault: standin.Cut, After: sent, Pace: 5 * time.Millisecond}},
			llmCall{API: api, Model: api + "-late-error", Stream: true, Script: standin.Script{Fault: standin.ErrorEvent, After: sent}},
			llmCall{API: api, Model: api + "-silent-stream", Stream: true, Script: standin.Script{NoUsage: true, Output: sent}},
			llmCall{API: api, Model: api + "-silent", Script: standin.Script{NoUsage: true, Output: sent}})
	}
	seen, charges := r.make(t, calls...), r.charges(t, 1, calls...)
	for i, call := range calls {
		served, got, fault := r.served(t, call.Model), charges[call.Model], call.Script.Fault
		equal(t, call.Model+": the caller saw an error: "+seen[i].Message, seen[i].Error != "", fault == standin.Cut || fault == standin.ErrorEvent)
		rightOutput := seen[i].Tokens == served.Output && within(got.Output, served.Output)
		if fault == standin.Cut { // Envoy drops what it had not passed on yet.
			rightOutput = seen[i].Tokens <= got.Output && got.Output <= served.Output+1
		}
		if got.outcome != "estimated" || got.requests != 1 || !within(got.Input, served.Input) || !rightOutput || got.cost != llmCost(got.Usage) {
			t.Errorf("%s: the upstream served %+v, the caller saw %d tokens, and the charge is %+v", call.Model, served.Usage, seen[i].Tokens, got)
		}
	}
}

// faultyRequest is a call without a provider's client, at which the upstream has a fault before any output.
func (r *llmRig) faultyRequest(ctx context.Context, t *testing.T, call llmCall) *http.Request {
	t.Helper()
	body := fmt.Sprintf(`{"model": %q, "input": %q, "stream": %t}`, call.Model, llmPrompt, call.Stream)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+r.envoy.Addr+"/v1/responses", strings.NewReader(body))
	must(t, err)
	request.Header.Set("X-API-Key", "example-globex-key")
	request.Header.Set("Stand-In", call.Script.Header())
	return request
}

func (r *llmRig) expectInputAlone(t *testing.T, call llmCall) {
	t.Helper()
	if got := r.charges(t, 1, call)[call.Model]; got.outcome != "estimated" || !within(got.Input, llmPromptWords) || got.Output != 0 {
		t.Errorf("the charge is %+v, want an estimate of the input alone", got)
	}
}

func (r *llmRig) chargesAnUnansweredCall(t *testing.T) {
	call := llmCall{Model: "unanswered", Script: standin.Script{Fault: standin.Stall}}
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	request := r.faultyRequest(ctx, t, call)
	go func() {
		if response, err := http.DefaultClient.Do(request); err == nil {
			response.Body.Close()
		}
	}()
	eventually(t, "the upstream has the call", func() bool { return r.provider.Tally(call.Model).Stalled == 1 })
	leave()
	r.expectInputAlone(t, call)
}

// Whether the client gets the upstream's 200 or Envoy's 502 is a race. Either way it can name the decision.
func (r *llmRig) chargesACallCutBeforeItsOutput(t *testing.T) {
	call := llmCall{Model: "cut-at-once", Stream: true, Script: standin.Script{Fault: standin.Cut}}
	response, err := http.DefaultClient.Do(r.faultyRequest(t.Context(), t, call))
	must(t, err)
	response.Body.Close()
	equal(t, response.Status+" names its decision", response.Header.Get("Quotaledger-Decision-Id") != "", true)
	r.expectInputAlone(t, call)
}

// expectFree makes calls that must fail, and cost nothing.
func (r *llmRig) expectFree(t *testing.T, calls []llmCall, classes []string) {
	t.Helper()
	seen, charges := r.make(t, calls...), r.charges(t, 1, calls...)
	for i, call := range calls {
		equal(t, call.Model+": the error", seen[i].Error, classes[i])
		equal(t, call.Model+": the charge", charges[call.Model], llmCharge{reserved: charges[call.Model].reserved, outcome: "failed"})
	}
}

func (r *llmRig) refundsErrors(t *testing.T) {
	var calls []llmCall
	var classes []string
	for api, class := range map[string]string{"chat": "APIError", "responses": "response.failed", "messages": "APIStatusError"} {
		calls = append(calls,
			llmCall{API: api, Model: api + "-500", NoRetries: true, Script: standin.Script{Status: http.StatusInternalServerError}},
			llmCall{API: api, Model: api + "-429", NoRetries: true, Stream: true, Script: standin.Script{Status: http.StatusTooManyRequests}},
			llmCall{API: api, Model: api + "-early-error", NoRetries: true, Stream: true, Script: standin.Script{Fault: standin.ErrorEvent}})
		classes = append(classes, "InternalServerError", "RateLimitError", class)
	}
	r.expectFree(t, calls, classes)
}

func (r *llmRig) refundsAnOutage(t *testing.T) {
	r.upstream.Close()
	r.expectFree(t, []llmCall{
		{API: "chat", Model: "chat-down", NoRetries: true}, {API: "messages", Model: "messages-down", Stream: true, NoRetries: true},
	}, []string{"InternalServerError", "ServiceUnavailableError"})
}

func (r *llmRig) survivesAKill(t *testing.T) {
	var calls []llmCall
	for _, api := range streamingAPIs {
		calls = append(calls, llmCall{API: api, Model: "killed-" + api, Stream: true, NoRetries: true, Script: standin.Script{Fault: standin.Stall, After: 5}})
	}
	wait := r.start(t, calls...)
	for _, call := range calls {
		eventually(t, call.Model+" is halfway", func() bool { return r.provider.Tally(call.Model).Stalled == 1 })
	}
	r.enforcer.Kill()
	for i, seen := range wait() {
		equal(t, calls[i].Model+": the caller saw an error", seen.Error != "", true)
	}
	unchecked := llmCall{API: "chat", Model: "unchecked", NoRetries: true}
	equal(t, "with no enforcer", r.make(t, unchecked)[0].Error, "InternalServerError")
	equal(t, "unchecked calls that went upstream", r.provider.Tally(unchecked.Model).Calls, 0)

	r.enforcer.start()
	r.enforcer.awaitHealthy()
	r.s.verify()
	charges := r.charges(t, 0, calls...)
	for _, call := range calls {
		if got := charges[call.Model]; got.outcome != "unsettled" || got.Output != llmLimit || !within(got.Input, llmPromptWords) || got.cost != llmCost(got.Usage) || got.cost != got.reserved {
			t.Errorf("%s is charged %+v, want its estimate", call.Model, got)
		}
		call.Script = standin.Script{Output: 5}
		eventually(t, "the slot of "+call.Model+" returns", func() bool { return r.make(t, call)[0].Tokens == 5 })
	}
}

func (r *llmRig) servesAnyAPI(t *testing.T) {
	var open atomic.Int32
	release := make(chan struct{})
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Query().Has("slow") {
			open.Add(1)
			select {
			case <-release:
			case <-request.Context().Done():
			}
		}
		w.Header().Set("X-Tokens", "7")
		_, _ = io.Copy(w, request.Body)
	}))
	t.Cleanup(backend.Close)
	g := &gateway{name: "envoy", address: startEnvoy(t, r.s.dir, "ext-proc.yaml", backend, r.enforcer).Addr}

	// A call is settled just after its caller has the answer.
	settled := func(calls int) {
		t.Helper()
		r.s.awaitRows("SELECT meter, sum(units) FROM usage_entries WHERE meter IN ('tokens', 'bytes') GROUP BY meter ORDER BY meter",
			fmt.Sprintf("('bytes',%d) ('tokens',%d)", calls*len("the body"), calls*7))
	}
	for range 3 {
		g.call(t, "acme", "/reports").expect(t, http.StatusOK, "the body")
	}
	settled(3)
	slow := make(chan reply, 2)
	for n := range int32(2) {
		go func() { slow <- g.call(t, "acme", "/reports?slow") }()
		eventually(t, "a slow call is at the backend", func() bool { return open.Load() > n })
	}
	g.call(t, "acme", "/reports").expect(t, http.StatusTooManyRequests, `"violated-policies":["reports"]`)
	close(release)
	for range 2 {
		(<-slow).expect(t, http.StatusOK, "the body")
	}
	settled(5)
	g.call(t, "acme", "/reports").expect(t, http.StatusOK, "the body")
}

// keepsNoText searches the processes' folders and logs, Envoy's too. Kafka and ClickHouse get only what a journal had.
func (r *llmRig) keepsNoText(t *testing.T) {
	var sawACall bool
	must(t, filepath.WalkDir(r.s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		text, _ := os.ReadFile(path) // A journal may have deleted it since.
		sawACall = sawACall || bytes.Contains(text, []byte("chat-dropped"))
		if bytes.Contains(text, []byte(llmSecret)) || bytes.Contains(text, []byte(standin.Token+standin.Token)) {
			t.Errorf("%s has a prompt or an answer", path)
		}
		return nil
	}))
	equal(t, "the search reads a journal", sawACall, true)
}
