package door

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

var apiJSON = protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}

// post serves a unary RPC as JSON.
func post[Request, Response proto.Message](rpc func(context.Context, Request) (Response, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var none Request
		request := none.ProtoReflect().New().Interface().(Request)
		if err := readJSON(w, r, request); err != nil {
			problemOf(err).Write(w)
			return
		}
		response, err := rpc(r.Context(), request)
		if err != nil {
			problemOf(err).Write(w)
			return
		}
		writeJSON(w, http.StatusOK, apiJSON, response)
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
		problemOf(err).Write(w)
		return
	}
	response, err := api.Usage(r.Context(), request)
	if err != nil {
		problemOf(err).Write(w)
		return
	}
	writeJSON(w, http.StatusOK, apiJSON, response)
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

func readJSON(w http.ResponseWriter, r *http.Request, into proto.Message) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
	if err != nil {
		return fmt.Errorf("reading the body: %w", err)
	}
	// A file that was saved on Windows and sent as it is starts with a byte order mark.
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if len(bytes.TrimSpace(body)) == 0 {
		return invalid("body", `is empty; send a JSON object, such as {"tenant": "acme"}`)
	}
	if err := protojson.Unmarshal(body, into); err != nil {
		// protojson puts one of two kinds of space after its prefix.
		return invalid(faultyField(body, into), strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:")))
	}
	return nil
}

// faultyField finds the member of a JSON object that does not read as m, which protojson's error
// leaves unnamed when the fault is inside a map.
func faultyField(body []byte, m proto.Message) string {
	var members map[string]json.RawMessage
	if json.Unmarshal(body, &members) != nil {
		return "body"
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		alone, err := json.Marshal(map[string]json.RawMessage{name: members[name]})
		if err != nil || protojson.Unmarshal(alone, m) != nil {
			return name
		}
	}
	return "body"
}

func writeJSON(w http.ResponseWriter, status int, style protojson.MarshalOptions, m proto.Message) {
	var body bytes.Buffer
	spaced, err := style.Marshal(m)
	if err == nil {
		// protojson varies its spaces from build to build, which would break scripts that grep.
		err = json.Compact(&body, spaced)
	}
	if err != nil {
		problemOf(err).Write(w)
		return
	}
	body.WriteByte('\n')
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // A client that has gone needs no answer.
}
