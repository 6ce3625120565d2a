package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/httpjson"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// echo answers with what it was asked, or fails as the id says.
type echo struct {
	quotaledgerv1.UnimplementedControlsServer
	quotaledgerv1.UnimplementedReportsServer
	quotaledgerv1.UnimplementedEventsServer
}

func (echo) SetBlock(ctx context.Context, r *quotaledgerv1.BlockRequest) (*quotaledgerv1.Block, error) {
	switch r.GetId() {
	case "field":
		return nil, fmt.Errorf("wrapped: %w", convert.Invalid("match", "is empty"))
	case "taken":
		return nil, status.Error(codes.AlreadyExists, "taken")
	case "panic":
		panic("a bug")
	case "store":
		return nil, errors.New("kafka-1:9092 is away")
	}
	return &quotaledgerv1.Block{Id: r.GetId(), Actor: access.Actor(ctx), Outcome: &quotaledgerv1.Outcome{Effects: []*quotaledgerv1.Effect{{After: "49.00"}}}}, nil
}

func (echo) EndBlock(_ context.Context, r *quotaledgerv1.EndRequest) (*quotaledgerv1.Block, error) {
	return &quotaledgerv1.Block{Id: r.GetId(), Tenant: r.GetTenant()}, nil
}

func (echo) ListBlocks(_ context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListBlocksResponse, error) {
	return &quotaledgerv1.ListBlocksResponse{Blocks: []*quotaledgerv1.Block{{Tenant: r.GetTenant(), Actor: "ann", EndedBy: "ann", Reason: "abuse"}}}, nil
}

func (echo) GetDecision(_ context.Context, r *quotaledgerv1.GetDecisionRequest) (*quotaledgerv1.Decision, error) {
	if r.GetId() == "store" {
		return nil, errors.New("clickhouse-1:9000 is away")
	}
	return &quotaledgerv1.Decision{Id: r.GetId(), Tenant: r.GetTenant(), Reason: "quota"}, nil
}

func (echo) UsageHistory(_ context.Context, r *quotaledgerv1.UsageHistoryRequest) (*quotaledgerv1.UsageHistoryResponse, error) {
	return &quotaledgerv1.UsageHistoryResponse{Next: strings.Join(r.GetGroupBy(), "+")}, nil
}

type rawEvents struct{ echo }

func (rawEvents) CallJSON(_ context.Context, header http.Header, body []byte) (proto.Message, error) {
	return &quotaledgerv1.EventResult{Detail: header.Get("Content-Type") + string(body)}, nil
}

func (rawEvents) EncodeJSON(answer proto.Message) []byte {
	body, _ := httpjson.Encode(httpjson.Style, answer)
	return body
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newEchoSet() *Set {
	set := NewSet(slog.New(slog.DiscardHandler))
	quotaledgerv1.RegisterControlsServer(set, echo{})
	quotaledgerv1.RegisterReportsServer(set, echo{})
	quotaledgerv1.RegisterEventsServer(set, rawEvents{})
	return set
}

func TestJSONRoutes(t *testing.T) {
	var config access.Config
	tokens := map[string]string{}
	for _, caller := range []access.Caller{{Name: "shop", Role: access.Backend}, {Name: "sam", Role: access.Support}, {Name: "acme", Role: access.Tenant, Tenant: "acme"}} {
		token, err := caller.NewToken()
		must(t, err)
		config.Callers, tokens[caller.Name] = append(config.Callers, caller), token
	}
	guard, err := access.New(config, slog.New(slog.DiscardHandler))
	must(t, err)
	mux := guard.NewMux()
	must(t, newEchoSet().Mount(t.Context(), mux))
	handler, err := mux.Handler()
	must(t, err)

	for _, c := range []struct {
		who, request, body string
		status             int
		has, lacks         string
	}{
		{"shop", "POST /v1/blocks", "\ufeff" + `{"id": "b1"}`, 200, `"expires_at":null,"actor":"shop","status":""`, ""},
		{"shop", "POST /v1/blocks", `{"id": "b1"}`, 200, "49.00", ""},
		{"sam", "POST /v1/blocks", `{"id": "b1"}`, 200, `"effects":[]`, "49.00"},
		{"shop", "POST /v1/blocks", `{"idd": "b1"}`, 400, `"field":"idd"`, ""},
		{"shop", "POST /v1/blocks", `{"match": {"app": 7}}`, 400, `"field":"match"`, ""},
		{"shop", "POST /v1/blocks", `{} {}`, 400, `"field":"body"`, ""},
		{"shop", "POST /v1/blocks", "", 400, `"field":"body"`, ""},
		{"shop", "POST /v1/blocks", strings.Repeat(" ", 1<<20+1), 413, "1 MiB", ""},
		{"shop", "POST /v1/blocks?dry_run=true", `{}`, 400, `"field":"dry_run"`, ""},
		{"shop", "POST /v1/blocks", `{"id": "field"}`, 400, `"detail":"match: is empty","field":"match"`, ""},
		{"shop", "POST /v1/blocks", `{"id": "taken"}`, 409, "taken", ""},
		{"shop", "POST /v1/blocks", `{"id": "store"}`, 503, "kafka-1", ""},
		{"shop", "POST /v1/blocks", `{"id": "panic"}`, 500, "in the log", ""},
		{"shop", "POST /v1/events", "\ufeff[1]", 200, "urlencoded[1]", ""},

		{"shop", "DELETE /v1/blocks/case/7.a?tenant=acme", "", 200, `"id":"case/7.a","reason":"","tenant":"acme"`, ""},
		{"shop", "DELETE /v1/blocks/a%2F..%2Fb:c%25%3F%20%C3%A9", "", 200, `"id":"a/../b:c%? é"`, ""},
		{"shop", "DELETE /v1/blocks/%2E%2E", "", 200, `"id":".."`, ""},
		{"shop", "DELETE /v1/blocks/%FF", "", 400, `"field":"id"`, ""},
		{"shop", "DELETE /v1/blocks/", "", 400, `"field":"id"`, ""},
		{"shop", "DELETE /v1/blocks/a?id=b", "", 400, `"field":"id"`, ""},

		{"shop", "GET /v1/blocks?tenant=acme", "", 200, `"actor":"ann"`, ""},
		{"shop", "GET /v1/blocks?tennant=acme", "", 400, `there are tenant, after, page_size","field":"tennant"`, ""},
		{"shop", "GET /v1/blocks?pageSize=1", "", 400, `"field":"pageSize"`, ""},
		{"shop", "GET /v1/blocks?page_size=many", "", 400, `"field":"page_size"`, ""},
		{"shop", "GET /v1/blocks?tenant=a&tenant=b", "", 400, `"field":"tenant"`, ""},
		{"shop", "GET /v1/blocks?tenant=%FF", "", 400, `"field":"tenant"`, ""},
		{"shop", "GET /v1/blocks?tenant=a;b", "", 400, `"field":"query"`, ""},
		{"shop", "GET /v1/usage/history?group_by=app&group_by=model", "", 200, "app+model", ""},

		{"acme", "GET /v1/blocks?tenant=acme", "", 200, `"tenant":"acme"`, "ann"},
		{"acme", "GET /v1/blocks?tenant=acme", "", 200, `"reason":""`, "abuse"},
		{"acme", "GET /v1/decisions/d1?tenant=acme", "", 200, `"reason":"quota"`, ""},
		{"acme", "GET /v1/decisions/store?tenant=acme", "", 503, "try again", "clickhouse-1"},
		{"acme", "GET /v1/blocks", "", 403, "must still name the tenant", ""},
		{"acme", "GET /v1/decisions/d1", "", 403, "", ""},
		{"acme", "GET /v1/blocks?tenant=globex", "", 403, "", ""},
		{"acme", "GET /v1/blocks?tenant=acme&tenant=globex", "", 403, "", ""},
		{"acme", "GET /v1/blocks?tenant=acme&%74enant=globex", "", 403, "", ""},
		{"acme", "GET /v1/blocks?tenant=acme&Tenant=globex", "", 400, "", ""},
		{"acme", "GET /v1/blocks?tenant=acme&tenant[0]=globex", "", 400, "", ""},
		{"acme", "GET /v1/blocks?tenant=acme&x;tenant=globex", "", 400, "", ""},
		{"acme", "GET /v1/blocks?tenant=acme", "tenant=globex", 200, "acme", "globex"},
		{"acme", "GET /v1/blocks?tenant=acme", `{"tenant": "globex"}`, 200, "acme", "globex"},
		{"acme", "POST /v1/blocks?tenant=acme", `{"tenant": "acme"}`, 403, "", ""},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		r, w := httptest.NewRequest(method, target, strings.NewReader(c.body)), httptest.NewRecorder()
		r.Header.Set("Authorization", "Bearer "+tokens[c.who])
		// This is what curl sends. With it, the generated routes would obey the override.
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.Header.Set("X-Http-Method-Override", "GET")
		handler.ServeHTTP(w, r)
		got, kind := w.Body.String(), "application/problem+json"
		if c.status == http.StatusOK {
			kind = "application/json"
		}
		if w.Code != c.status || !strings.Contains(got, c.has) || c.lacks != "" && strings.Contains(got, c.lacks) ||
			w.Header().Get("Content-Type") != kind || !json.Valid(w.Body.Bytes()) {
			t.Errorf("%s as %s with %.40q: %d %s %s", c.request, c.who, c.body, w.Code, w.Header().Get("Content-Type"), got)
		}
	}
}

func TestACallInTheProcessBuildsOnlyItsService(t *testing.T) {
	set := NewSet(slog.New(slog.DiscardHandler))
	var built []string
	set.Add(&quotaledgerv1.Controls_ServiceDesc, func(context.Context) (any, error) { built = append(built, "controls"); return echo{}, nil })
	set.Add(&quotaledgerv1.Reports_ServiceDesc, func(context.Context) (any, error) { built = append(built, "reports"); return echo{}, nil })
	controls := quotaledgerv1.NewControlsClient(set)

	block, err := controls.SetBlock(access.WithActor(t.Context(), "ann"), &quotaledgerv1.BlockRequest{Id: "b1"})
	if err != nil || block.GetActor() != "ann" {
		t.Errorf("got %v, %v", block, err)
	}
	_, err = controls.SetBlock(t.Context(), &quotaledgerv1.BlockRequest{Id: "field"})
	if fault, ok := errors.AsType[*policy.FieldError](err); !ok || fault.Field != "match" || status.Code(err) != codes.InvalidArgument || err.Error() != "match: is empty" {
		t.Errorf("a wrong field gives %v", err)
	}
	asTenant := access.WithCaller(t.Context(), &access.Caller{Role: access.Tenant, Tenant: "acme"})
	if _, err = controls.ListBlocks(asTenant, &quotaledgerv1.ListRequest{Tenant: "globex"}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a tenant that asks about another gets %v", err)
	}
	if !slices.Equal(built, []string{"controls"}) {
		t.Errorf("built %v", built)
	}
}
