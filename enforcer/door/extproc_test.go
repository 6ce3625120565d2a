package door

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/metadata"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const proxiedPlans = `
default_plan: p
plans:
  p:
    limits:
      inflight: {concurrency: 1}
      requests: {quota: 1000/day, precision: exact}
      input: {quota: 100000/day, meter: input_tokens, match: {model: large}, precision: exact}
      cached: {quota: 100000/day, meter: cached_tokens, precision: exact}
      output: {quota: 1000/day, meter: output_tokens, precision: exact}
      tokens: {quota: 1000/day, meter: tokens, precision: exact}
      egress: {quota: 1000/day, meter: egress, precision: exact}
`

const (
	duplex   = filterv3.ProcessingMode_FULL_DUPLEX_STREAMED
	buffered = filterv3.ProcessingMode_BUFFERED
	noBody   = filterv3.ProcessingMode_NONE

	chatRequest = `{"model":"large","stream":true,"max_tokens":600,"messages":[{"role":"user","content":"a secret prompt"}]}`
	chatText    = `data: {"choices":[{"index":0,"delta":{"content":"12345678"}}]}` + "\n\n"
	chatUsage   = `data: {"choices":[],"usage":{"prompt_tokens":31,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":20}}}` + "\n\n"
	chatDone    = "data: [DONE]\n\n"
)

// envoyStream plays Envoy's side of one call.
type envoyStream struct {
	*served
	stream extprocv3.ExternalProcessor_ProcessClient
	hangUp context.CancelFunc
	mode   filterv3.ProcessingMode_BodySendMode
}

func headerMap(pairs ...string) *corev3.HeaderMap {
	var m corev3.HeaderMap
	for pair := range slices.Chunk(pairs, 2) {
		m.Headers = append(m.Headers, &corev3.HeaderValue{Key: pair[0], RawValue: []byte(pair[1])})
	}
	return &m
}

func headersSet(mutation *extprocv3.HeaderMutation) map[string]string {
	set := map[string]string{}
	for _, h := range mutation.GetSetHeaders() {
		set[h.GetHeader().GetKey()] = string(h.GetHeader().GetRawValue())
	}
	return set
}

// proxy sends a request's headers. config is the gRPC metadata.
func (s *served) proxy(mode filterv3.ProcessingMode_BodySendMode, config []string, method, path string, header ...string) *envoyStream {
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(s.t.Context(), config...))
	s.t.Cleanup(cancel)
	stream, err := extprocv3.NewExternalProcessorClient(s.conn).Process(ctx)
	must(s.t, err)
	e := &envoyStream{served: s, stream: stream, hangUp: cancel, mode: mode}
	e.send(&extprocv3.ProcessingRequest{
		Request: &extprocv3.ProcessingRequest_RequestHeaders{RequestHeaders: &extprocv3.HttpHeaders{
			Headers: headerMap(append(header, ":method", method, ":path", path)...), EndOfStream: method == http.MethodGet,
		}},
		ProtocolConfig: &extprocv3.ProtocolConfiguration{RequestBodyMode: mode, ResponseBodyMode: filterv3.ProcessingMode_STREAMED},
	})
	return e
}

func llmOf(tenant string) []string {
	return []string{"quotaledger-tenant", tenant, "quotaledger-usage", "llm"}
}

func (e *envoyStream) send(message *extprocv3.ProcessingRequest) {
	// After a refusal the stream is closed, and the refusal is still there to be received.
	if err := e.stream.Send(message); !errors.Is(err, io.EOF) {
		must(e.t, err)
	}
}

func (e *envoyStream) receive() *extprocv3.ProcessingResponse {
	e.t.Helper()
	reply, err := e.stream.Recv()
	must(e.t, err)
	return reply
}

func (e *envoyStream) upload(chunk string, last bool) *envoyStream {
	e.send(&extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_RequestBody{RequestBody: &extprocv3.HttpBody{Body: []byte(chunk), EndOfStream: last}}})
	return e
}

// forwarded returns what the upstream gets of an LLM request.
func (e *envoyStream) forwarded() (header map[string]string, body string) {
	e.t.Helper()
	first := e.receive()
	if first.GetRequestHeaders() == nil {
		e.t.Fatalf("the call was not allowed: %v", first)
	}
	if e.mode == buffered {
		reply := e.receive().GetRequestBody().GetResponse()
		return headersSet(reply.GetHeaderMutation()), string(reply.GetBodyMutation().GetBody())
	}
	for {
		piece := e.receive().GetRequestBody().GetResponse().GetBodyMutation().GetStreamedResponse()
		if body += string(piece.GetBody()); piece.GetEndOfStream() {
			return headersSet(first.GetRequestHeaders().GetResponse().GetHeaderMutation()), body
		}
	}
}

func (e *envoyStream) refused(status int, pieces ...string) map[string]string {
	e.t.Helper()
	reply := e.receive().GetImmediateResponse()
	equal(e.t, "status", int(reply.GetStatus().GetCode()), status)
	for _, piece := range pieces {
		if body := string(reply.GetBody()); !strings.Contains(body, piece) || strings.Contains(body, "secret") {
			e.t.Errorf("the refusal is %s; want %s in it, and nothing of the prompt", body, piece)
		}
	}
	return headersSet(reply.GetHeaders())
}

func (e *envoyStream) respond(status string, header ...string) *extprocv3.HeaderMutation {
	e.send(&extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_ResponseHeaders{
		ResponseHeaders: &extprocv3.HttpHeaders{Headers: headerMap(append(header, ":status", status)...)},
	}})
	return e.receive().GetResponseHeaders().GetResponse().GetHeaderMutation()
}

// chunk returns what the client gets for a chunk of the response.
func (e *envoyStream) chunk(text string, last bool) string {
	e.send(&extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_ResponseBody{ResponseBody: &extprocv3.HttpBody{Body: []byte(text), EndOfStream: last}}})
	if mutation := e.receive().GetResponseBody().GetResponse().GetBodyMutation(); mutation != nil {
		return string(mutation.GetBody())
	}
	return text
}

func (s *served) used(tenant string) map[string]int64 {
	usage, err := s.api.Usage(s.t.Context(), &quotaledgerv1.UsageRequest{Tenant: tenant, Attributes: map[string]string{"model": "large"}})
	must(s.t, err)
	used := map[string]int64{}
	for _, quota := range usage.GetLimits() {
		if quota.GetUsed() != 0 {
			used[quota.GetName()] = quota.GetUsed()
		}
	}
	return used
}

func (s *served) awaitMetric(line string) {
	s.t.Helper()
	s.awaitSeries("quotaledger_ext_proc_" + line)
}

func TestAnLLMStreamIsReservedAndSettledWithItsCount(t *testing.T) {
	s := serve(t, proxiedPlans, Options{})
	for _, mode := range []filterv3.ProcessingMode_BodySendMode{duplex, buffered} {
		tenant, rest := mode.String(), chatRequest
		e := s.proxy(mode, llmOf(tenant), "POST", "/v1/chat/completions?x=1", "quotaledger-tenant", "victim")
		if mode == duplex {
			e.upload(rest[:9], false)
			rest = rest[9:]
		}
		header, body := e.upload(rest, true).forwarded()
		equal(t, "asks for usage", strings.Contains(body, `"include_usage":true`), true)
		equal(t, "upstream's headers", header, map[string]string{"accept-encoding": "identity", "content-length": strconv.Itoa(len(body))})
		equal(t, "reserved", s.used(tenant)["output"], 600)

		mutation := e.respond("200", "content-type", "text/event-stream")
		equal(t, "has a decision id", headersSet(mutation)["quotaledger-decision-id"] != "", true)
		equal(t, "removed", mutation.GetRemoveHeaders(), []string{"content-length", "content-encoding"})
		equal(t, "text", e.chunk(chatText, false), chatText)
		equal(t, "the end", e.chunk(chatUsage, false)+e.chunk(chatDone, true), chatDone)

		// The stream is still open, and the call is settled already.
		equal(t, "settled", s.used(tenant), map[string]int64{"requests": 1, "input": 31, "cached": 20, "output": 7})
		s.proxy(duplex, llmOf(tenant), "POST", "/v1/chat/completions").upload(chatRequest, true).forwarded()
	}
	equal(t, "the tenant that the client named", s.used("victim"), map[string]int64{})
	s.awaitMetric(`settled_calls_total{outcome="counted"} 2`)
	s.awaitMetric("buffered_bytes 0")
}

func TestAnLLMCallIsSettledHoweverItEnds(t *testing.T) {
	s := serve(t, proxiedPlans, Options{})
	for tenant, test := range map[string]struct {
		then             func(*envoyStream)
		requests, output int64
	}{
		"unanswered": {func(*envoyStream) {}, 1, 0},
		"dropped":    {func(e *envoyStream) { e.respond("200", "content-type", "text/event-stream"); e.chunk(chatText, false) }, 1, 2},
		"failed":     {func(e *envoyStream) { e.respond("503"); e.chunk("upstream connect error", true) }, 0, 0},
	} {
		e := s.proxy(duplex, llmOf(tenant), "POST", "/v1/chat/completions").upload(chatRequest, true)
		e.forwarded()
		input := s.used(tenant)["input"]
		test.then(e)
		e.hangUp()
		s.awaitMetric("open_calls 0")
		used := s.used(tenant)
		equal(t, tenant, []int64{used["requests"], used["input"], used["output"]}, []int64{test.requests, test.requests * input, test.output})
		next, err := s.api.Check(t.Context(), &quotaledgerv1.CheckRequest{Tenant: tenant})
		must(t, err)
		equal(t, tenant+": the slot returned", next.GetAllowed(), true)
	}
	s.awaitMetric(`settled_calls_total{outcome="estimated"} 2`)
	s.awaitMetric(`settled_calls_total{outcome="failed"} 1`)
}

func TestAnLLMCallIsRefusedInItsProvidersFormat(t *testing.T) {
	s := serve(t, proxiedPlans, Options{ExtProc: ExtProcOptions{MaxRequestBytes: 200}})
	post := func(path string, header ...string) *envoyStream {
		return s.proxy(duplex, llmOf("acme"), "POST", path, header...)
	}

	tooMuch := strings.Replace(chatRequest, "600", "6000", 1)
	header := post("/v1/chat/completions").upload(tooMuch, true).refused(429, "insufficient_quota")
	equal(t, "a retry", header["x-should-retry"], "false")
	post("/v1/messages").upload(tooMuch, true).refused(429, `"type":"error"`)
	post("/v1/messages").upload(tooMuch, true).refused(429, "input and 6000 output tokens")
	post("/v1/chat/completions").upload(`{"secret`, true).refused(400, "invalid_request_error")
	post("/v1/chat/completions").upload(strings.Replace(chatRequest, "large", `\u0000`, 1), true).refused(400, "model")
	post("/v1/chat/completions", "content-length", "201").refused(413, "200 bytes")
	post("/v1/chat/completions").upload(chatRequest, false).upload(chatRequest, false).refused(413, "200 bytes")
	post("/v1/images/generations").refused(400, "cannot meter")
	s.proxy(noBody, llmOf("acme"), "POST", "/v1/embeddings").refused(503, "request_body_mode")
	equal(t, "refusals cost", s.used("acme"), map[string]int64{})

	equal(t, "listing models", s.proxy(duplex, llmOf("acme"), "GET", "/v1/models").receive().GetRequestHeaders() != nil, true)
	header = post("/v1/chat/completions").upload(chatRequest, true).refused(429, "inflight")
	equal(t, "a wait for a slot", []string{header["x-should-retry"], header["retry-after"]}, []string{"true", "1"})
}

func TestEnvoysOwnAnswerToAnUncheckedCallPasses(t *testing.T) {
	s := serve(t, proxiedPlans, Options{})
	stream, err := extprocv3.NewExternalProcessorClient(s.conn).Process(t.Context())
	must(t, err)
	for status, e := range map[string]*envoyStream{
		"401": {served: s, stream: stream},
		"408": s.proxy(duplex, llmOf("acme"), "POST", "/v1/messages").upload("{", false),
	} {
		equal(t, status+" passes", e.respond(status) != nil, true)
		equal(t, "its body", e.chunk("no", true), "no")
	}
	equal(t, "used", s.used("acme"), map[string]int64{})
	s.awaitMetric("buffered_bytes 0")
}

func TestALargeRequestGoesBackWholeBeforeItsTrailers(t *testing.T) {
	s := serve(t, proxiedPlans, Options{})
	request := `{"model":"small","input":"` + strings.Repeat("x", 2*maxMessage) + `"}`
	e := s.proxy(duplex, llmOf("acme"), "POST", "/v1/embeddings")
	for piece := range slices.Chunk([]byte(request), maxMessage/2) {
		e.upload(string(piece), false)
	}
	e.send(&extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_RequestTrailers{RequestTrailers: &extprocv3.HttpTrailers{}}})
	equal(t, "allowed", e.receive().GetRequestHeaders() != nil, true)
	var body []byte
	for reply := e.receive(); reply.GetRequestTrailers() == nil; reply = e.receive() {
		piece := reply.GetRequestBody().GetResponse().GetBodyMutation().GetStreamedResponse()
		equal(t, "ends the request", piece.GetEndOfStream(), false)
		body = append(body, piece.GetBody()...)
	}
	equal(t, "unchanged", string(body) == request, true)
}

func TestOpenCallsAndHeldRequestsAreBounded(t *testing.T) {
	s := serve(t, proxiedPlans, Options{ExtProc: ExtProcOptions{MaxCalls: 3, MaxRequestBytes: 200, BufferBytes: 400}})
	slow := func(tenant string, size int) *envoyStream {
		return s.proxy(duplex, llmOf(tenant), "POST", "/v1/messages").upload(strings.Repeat(" ", size), false)
	}
	first := slow("acme", 150)
	s.awaitMetric("buffered_bytes 150")
	slow("acme", 51).refused(503, "large requests")
	s.awaitMetric("open_calls 1")
	slow("globex", 200)
	s.awaitMetric("buffered_bytes 350")
	slow("initech", 51).refused(503, "large requests")
	s.awaitMetric("open_calls 2")
	slow("initech", 50)
	s.awaitMetric("buffered_bytes 400")
	slow("hooli", 0).refused(503, "too many calls")
	first.hangUp()
	s.awaitMetric("buffered_bytes 250")
}

func TestAnyAPIIsMeteredByAHeaderAndItsBytes(t *testing.T) {
	s := serve(t, proxiedPlans, Options{})
	call := func(tenant, usage string) *envoyStream {
		return s.proxy(noBody, []string{"quotaledger-tenant", tenant, "quotaledger-usage", usage, "quotaledger-estimate", "tokens=400"}, "GET", "/report")
	}
	for tenant, test := range map[string]struct {
		status, tokens string
		want           map[string]int64
	}{
		"reported":    {"200", "30", map[string]int64{"requests": 1, "tokens": 30, "egress": 5}},
		"unreadable":  {"200", "-1", map[string]int64{"requests": 1, "tokens": 400, "egress": 5}},
		"turned down": {"404", "", map[string]int64{"requests": 1, "egress": 5}},
		"failed":      {"502", "30", map[string]int64{}},
	} {
		e := call(tenant, "tokens=header:X-Tokens, egress=bytes")
		equal(t, "reason", e.receive().GetDynamicMetadata().AsMap()["quotaledger"].(map[string]any)["reason"], any("ok"))
		header := call(tenant, "").refused(429, `"violated-policies":["inflight"]`)
		equal(t, "content type", header["content-type"], "application/problem+json")
		equal(t, "removed", len(e.respond(test.status, "x-tokens", test.tokens, "content-length", "5").GetRemoveHeaders()), 0)
		// Content-Length tells the client that this is the end, before Envoy says so.
		equal(t, "body", e.chunk("he", false)+e.chunk("llo", false), "hello")
		equal(t, tenant, s.used(tenant), test.want)
		e.chunk("", true)
	}
	s.awaitMetric(`settled_calls_total{outcome="estimated"} 1`)
	for _, usage := range []string{"tokens", "tokens=header:", "=bytes", "a=bytes,a=bytes"} {
		call("acme", usage).refused(503, usageKey)
	}
}

func TestAMessageThatIsTooLargeIsCountedAndLogged(t *testing.T) {
	logged, log := io.Pipe()
	s := serve(t, proxiedPlans, Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
	e := s.proxy(noBody, []string{"quotaledger-tenant", "acme", "quotaledger-usage", "egress=bytes"}, http.MethodGet, "/")
	e.receive()
	id := headersSet(e.respond("200"))["quotaledger-decision-id"]
	e.send(&extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_ResponseBody{ResponseBody: &extprocv3.HttpBody{Body: make([]byte, maxMessage)}}})
	line, err := bufio.NewReader(logged).ReadString('\n')
	must(t, errors.Join(err, logged.Close()))
	if !strings.Contains(line, "too large") || !strings.Contains(line, "decision_id="+id+" ") {
		t.Errorf("the log has %s", line)
	}
	s.expect(s.http("GET", "/metrics", ""), 200, `quotaledger_request_errors_total{code="ResourceExhausted",door="ext_proc"} 1`)
}
