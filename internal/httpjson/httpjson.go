// Package httpjson reads and writes protobuf messages as the JSON of every route.
package httpjson

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/problem"
	"quotaledger/policy"
)

// MaxBody is the most bytes in a request's body.
const MaxBody = 1 << 20

// Style has snake_case names, and writes zero values out.
var Style = protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}

// Read reads a request's body as a message.
func Read(w http.ResponseWriter, r *http.Request, into proto.Message) error {
	body, err := Body(w, r)
	if err != nil {
		return err
	}
	return Decode(body, into)
}

// Body returns a request's body, which must not be empty.
func Body(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, err
	} else if err != nil {
		return nil, &policy.FieldError{Field: "body", Problem: fmt.Sprintf("cannot be read: %v", err)}
	}
	// A file that was saved on Windows and sent as it is starts with a byte order mark.
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if len(bytes.TrimSpace(body)) == 0 {
		return nil, &policy.FieldError{Field: "body", Problem: `is empty; send a JSON object, such as {"tenant": "acme"}`}
	}
	return body, nil
}

// Decode reads a JSON object as a message. Its error is a *policy.FieldError.
func Decode(body []byte, into proto.Message) error {
	err := protojson.Unmarshal(body, into)
	if err == nil {
		return nil
	}
	name := faultyField(body, into)
	// protojson puts one of two kinds of space after its prefix.
	return &policy.FieldError{Field: name, Problem: cmp.Or(spelling(into, name), strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:")))}
}

// spelling says how to write a field of m that is a time or a duration, which protojson's error does not. For any other it is empty.
func spelling(m proto.Message, name string) string {
	fields := m.ProtoReflect().Descriptor().Fields()
	field := cmp.Or(fields.ByTextName(name), fields.ByJSONName(name))
	if field == nil || field.Message() == nil {
		return ""
	}
	switch field.Message().FullName() {
	case "google.protobuf.Timestamp":
		return `must be an RFC 3339 time in a string, such as "2027-03-01T09:30:00Z"`
	case "google.protobuf.Duration":
		return `must be a string of seconds that ends in s, such as "900s" or "1.5s"`
	}
	return ""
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

// Encode returns a message as one line.
func Encode(style protojson.MarshalOptions, m proto.Message) ([]byte, error) {
	spaced, err := style.Marshal(m)
	if err != nil {
		return nil, err
	}
	// protojson varies its spaces from build to build, which would break scripts that grep.
	var body bytes.Buffer
	err = json.Compact(&body, spaced)
	return append(body.Bytes(), '\n'), err
}

// Write answers with a message.
func Write(w http.ResponseWriter, status int, style protojson.MarshalOptions, m proto.Message) {
	body, err := Encode(style, m)
	if err != nil {
		Problem(err).Write(w)
		return
	}
	WriteEncoded(w, status, body)
}

// WriteEncoded answers with JSON.
func WriteEncoded(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(body) // A client that has gone needs no answer.
}

// Problem returns the answer to a call that failed.
func Problem(err error) problem.Problem {
	if field, ok := errors.AsType[*policy.FieldError](err); ok {
		p := problem.Plain(http.StatusBadRequest, err.Error())
		p.Field = field.Field
		return p
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return problem.Plain(http.StatusRequestEntityTooLarge, "body: is larger than 1 MiB; send smaller batches")
	}
	failure := status.Convert(err)
	if failure.Code() == codes.Canceled || failure.Code() == codes.DeadlineExceeded || errors.Is(err, context.Canceled) {
		return problem.Plain(http.StatusServiceUnavailable, failure.Message())
	}
	return problem.Plain(runtime.HTTPStatusFromCode(failure.Code()), failure.Message())
}
