package backend

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/api"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// flaky accepts every event, but fails the calls whose numbers are in faults.
type flaky struct {
	quotaledgerv1.UnimplementedEventsServer

	faults  map[int]codes.Code
	batches []int
}

func (f *flaky) Send(_ context.Context, request *quotaledgerv1.SendEventsRequest) (*quotaledgerv1.SendEventsResponse, error) {
	f.batches = append(f.batches, len(request.GetEvents()))
	if proto.Size(request) > 1<<20 {
		return nil, status.Error(codes.ResourceExhausted, "too large")
	}
	response := new(quotaledgerv1.SendEventsResponse)
	for _, event := range request.GetEvents() {
		response.Results = append(response.Results, &quotaledgerv1.EventResult{Id: event.GetId()})
	}
	return response, status.Error(f.faults[len(f.batches)], "a fault")
}

func TestEventsGoInBatchesAndOnlyAnOutageIsRetried(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		events, bytes int
		faults        map[int]codes.Code
		batches       []int
		results       int
		code          codes.Code
	}{
		"by count":  {events: 2001, batches: []int{1000, 1000, 1}, results: 2001},
		"by size":   {events: 5, bytes: 400_000, batches: []int{2, 2, 1}, results: 5},
		"an outage": {events: 1001, faults: map[int]codes.Code{2: codes.Unavailable}, batches: []int{1000, 1, 1}, results: 1001},
		"a refusal": {events: 2001, faults: map[int]codes.Code{2: codes.PermissionDenied}, batches: []int{1000, 1000}, results: 1000, code: codes.PermissionDenied},
	} {
		server, set := &flaky{faults: c.faults}, api.NewSet(slog.Default())
		quotaledgerv1.RegisterEventsServer(set, server)
		var events []*quotaledgerv1.Event
		for i := range c.events {
			events = append(events, &quotaledgerv1.Event{Id: strconv.Itoa(i), App: strings.Repeat("x", c.bytes)})
		}
		results, err := New(set).SendEvents(t.Context(), events)
		inOrder := slices.EqualFunc(results, events[:c.results], func(r *quotaledgerv1.EventResult, e *quotaledgerv1.Event) bool { return r.GetId() == e.GetId() })
		if status.Code(err) != c.code || !inOrder || !slices.Equal(server.batches, c.batches) {
			t.Errorf("%s: %d results from the batches %v, and %v", name, len(results), server.batches, err)
		}
	}
}

func TestOnlyAFreshWebhookWithTheSecretVerifies(t *testing.T) {
	t.Parallel()
	secret, body := "whsec_"+strings.Repeat("test", 8), []byte(`{"type":"period.closed"}`)
	signer, err := webhooks.NewWebhook(secret)
	must(t, err)
	signedAt := func(at time.Time) http.Header {
		signature, err := signer.Sign("e1", at, body)
		must(t, err)
		return http.Header{"Webhook-Id": {"e1"}, "Webhook-Timestamp": {strconv.FormatInt(at.Unix(), 10)}, "Webhook-Signature": {signature}}
	}
	must(t, VerifyWebhook(secret, signedAt(time.Now()), body))
	for name, err := range map[string]error{
		"another body":   VerifyWebhook(secret, signedAt(time.Now()), []byte("{}")),
		"another secret": VerifyWebhook("whsec_"+strings.Repeat("else", 8), signedAt(time.Now()), body),
		"no secret":      VerifyWebhook("", signedAt(time.Now()), body),
		"an old one":     VerifyWebhook(secret, signedAt(time.Now().Add(-time.Hour)), body),
	} {
		if err == nil {
			t.Errorf("%s verifies", name)
		}
	}
}

func TestAnotherModuleBuildsAsTheManualSaysAndLinksNoStore(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../../..")
	must(t, err)
	page, err := os.ReadFile(filepath.Join(root, "docs/clients.md"))
	must(t, err)
	block := func(language string) []byte {
		return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(page)[1]
	}
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte(strings.Replace(string(block("gomod")), "../quotaledger", fmt.Sprintf("%q", root), 1)), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "main.go"), block("go"), 0o600))
	// -export compiles every package, and spares the link. -mod=mod stands for `go mod tidy`, which would fetch the libraries' own tests' modules.
	list := exec.CommandContext(t.Context(), "go", "list", "-mod=mod", "-export", "-deps", ".")
	list.Dir, list.Stderr = dir, t.Output()
	out, err := list.Output()
	must(t, err)
	allowed := regexp.MustCompile(`^quotaledger/(enforcer/client|schemas|internal/problem)|vtprotobuf|backoff|standard-webhooks`)
	for dependency := range strings.FieldsSeq(string(out)) {
		if (strings.HasPrefix(dependency, "quotaledger/") || strings.Contains(dependency, "github.com/")) && !allowed.MatchString(dependency) {
			t.Errorf("the client depends on %s", dependency)
		}
	}
}
