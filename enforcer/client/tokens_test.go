package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"quotaledger/enforcer/client"
	"quotaledger/enforcer/door"
	"quotaledger/enforcer/internal/fixture"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// sdkObject is an answer or an event as the providers' SDKs give it.
type sdkObject string

func (o sdkObject) RawJSON() string { return string(o) }

// recorder passes calls on to an enforcer, and keeps the last settlement that it took.
type recorder struct {
	grpc.ClientConnInterface
	settled *quotaledgerv1.SettleRequest
}

func (r *recorder) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	err := r.ClientConnInterface.Invoke(ctx, method, request, reply, options...)
	if answer, ok := reply.(*quotaledgerv1.SettleResponse); ok && answer.GetSettled() {
		r.settled = request.(*quotaledgerv1.SettleRequest)
	}
	return err
}

type outcome struct {
	Usage     map[string]int64 `json:"usage"`
	Estimated bool             `json:"estimated"`
	Failed    bool             `json:"failed"`
}

func sampleFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("..", "internal", "llm", "testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func readSample(t *testing.T, counter *client.TokenCounter, name string) {
	t.Helper()
	if filepath.Ext(name) == ".json" {
		counter.Read(sdkObject(sampleFile(t, name)))
		return
	}
	for line := range strings.Lines(string(sampleFile(t, name))) {
		if data, ok := strings.CutPrefix(line, "data:"); ok {
			counter.ReadJSON([]byte(data))
		}
	}
}

func TestTokensAreSettledAsTheGatewaySettlesThem(t *testing.T) {
	e, _ := fixture.Enforcer(t, "plans: {pro: {limits: {input: {quota: 1000000/day, meter: input_tokens, precision: exact}}}}\ntenants: {acme: {plan: pro}}")
	server := grpc.NewServer(door.ServerOptions()...)
	door.New(e, door.Options{}).Register(server)
	conn := &recorder{ClientConnInterface: connect(t, server)}
	settles := func(name string, inputEstimate int64, want outcome, handler func(context.Context)) {
		t.Helper()
		conn.settled = nil
		client.New(conn, options).Middleware(func(*http.Request) *quotaledgerv1.CheckRequest {
			return &quotaledgerv1.CheckRequest{Tenant: "acme", Reserve: true, Usage: map[string]int64{"input_tokens": inputEstimate, "output_tokens": 900}}
		})(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { handler(r.Context()) })).
			ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
		if got := conn.settled; !maps.Equal(got.GetUsage(), want.Usage) || got.GetEstimated() != want.Estimated || got.GetFailed() != want.Failed {
			t.Errorf("%s: settled with %v, want %+v", name, got, want)
		}
	}

	var samples []struct {
		outcome
		File          string `json:"file"`
		InputEstimate int64  `json:"input_estimate"`
	}
	if err := json.Unmarshal(sampleFile(t, "index.json"), &samples); err != nil || len(samples) == 0 {
		t.Fatalf("%d samples: %v", len(samples), err)
	}
	for _, sample := range samples {
		settles(sample.File, sample.InputEstimate, sample.outcome, func(ctx context.Context) { readSample(t, client.CountTokens(ctx), sample.File) })
	}

	usage := func(input, output int64) map[string]int64 {
		return map[string]int64{"input_tokens": input, "cached_tokens": 0, "cache_write_tokens": 0, "output_tokens": output}
	}
	refused := errors.New("529 Overloaded")
	settles("an error", 50, outcome{Usage: usage(0, 0), Failed: true}, func(ctx context.Context) { client.CountTokens(ctx).Fail(refused) })
	settles("a caller that left", 50, outcome{Usage: usage(50, 0), Estimated: true}, func(ctx context.Context) {
		client.CountTokens(ctx).Fail(context.Canceled)
	})
	settles("a negative count", 50, outcome{Usage: usage(50, 0), Estimated: true}, func(ctx context.Context) {
		client.CountTokens(ctx).ReadJSON([]byte(`{"usage": {"prompt_tokens": 5, "completion_tokens": -1}}`))
	})
	settles("an error beside other usage", 50, outcome{Usage: usage(0, 3)}, func(ctx context.Context) {
		client.CountTokens(ctx).Fail(refused)
		client.AddUsage(ctx, "output_tokens", 3)
	})
	settles("three requests, and an error after a count", 50, outcome{Usage: usage(20, 9)}, func(ctx context.Context) {
		client.CountTokens(ctx).Fail(refused)
		readSample(t, client.CountTokens(ctx), "chat-no-details.json")
		last := client.CountTokens(ctx)
		readSample(t, last, "embeddings.json")
		last.Fail(refused)
	})
}
