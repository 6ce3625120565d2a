package door

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/httpjson"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// post serves a unary RPC as JSON.
func post[Request, Response proto.Message](rpc func(context.Context, Request) (Response, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var none Request
		request := none.ProtoReflect().New().Interface().(Request)
		if err := httpjson.Read(w, r, request); err != nil {
			httpjson.Problem(err).Write(w)
			return
		}
		response, err := rpc(r.Context(), request)
		if err != nil {
			httpjson.Problem(err).Write(w)
			return
		}
		httpjson.Write(w, http.StatusOK, httpjson.Style, response)
	})
}

// inMessages gives an RPC that works in wire format the signature of a generated one.
func inMessages[Request, Response proto.Message](rpc func(context.Context, *undecoded) (encoded, error)) func(context.Context, Request) (Response, error) {
	return func(ctx context.Context, request Request) (none Response, _ error) {
		wire, err := proto.Marshal(request)
		if err != nil {
			return none, err
		}
		answer, err := rpc(ctx, new(undecoded(wire)))
		if err != nil {
			return none, err
		}
		response := none.ProtoReflect().New().Interface().(Response)
		return response, proto.Unmarshal(answer, response)
	}
}

func (api *checkAPI) serveUsage(w http.ResponseWriter, r *http.Request) {
	request, err := usageRequest(r.URL.RawQuery)
	if err != nil {
		httpjson.Problem(err).Write(w)
		return
	}
	response, err := api.Usage(r.Context(), request)
	if err != nil {
		httpjson.Problem(err).Write(w)
		return
	}
	httpjson.Write(w, http.StatusOK, httpjson.Style, response)
}

func usageRequest(rawQuery string) (*quotaledgerv1.UsageRequest, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, invalid("query", err.Error())
	}
	request := &quotaledgerv1.UsageRequest{
		Tenant: query.Get("tenant"), App: query.Get("app"), Endpoint: query.Get("endpoint"), Attributes: map[string]string{},
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		key, isAttribute := strings.CutPrefix(name, "attributes.")
		switch {
		case len(query[name]) > 1:
			return nil, invalid(name, "is given more than once")
		case isAttribute:
			request.Attributes[key] = query.Get(name)
		case name != "tenant" && name != "app" && name != "endpoint":
			return nil, invalid(name, "is not a parameter; there are tenant, app, endpoint and attributes.KEY")
		}
	}
	return request, nil
}
