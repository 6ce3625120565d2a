package events

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"testing"
)

func FuzzSplittingGivesWhatUnmarshalDoes(f *testing.F) {
	for _, text := range []string{
		``, `null`, `7`, `{}`, ` [ ] `, "\n{ \"a\" : [1, {\"b\": 2}] ,\"c\":\"d\" }\r\n", `[ 1 , "two",null ,{"a":{}} ]`,
		`{"a": 1, "a": 2}`, `{"\u0061\n": "\ud800"}`, "{\"\xff\": \"\xfe\"}", `{"\ud800": 1}`,
		`{"a": 1`, `{"a"}`, `{"a":}`, `{"a": 1,}`, `{1: 2}`, `[1}`, `[1,]`, `[01]`, `[1] 2`, `{} {}`, "[\"\n\"]", "[1]\u00a0",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		same := func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
		var fields object
		if json.Unmarshal(text, &fields) != nil {
			fields = nil
		}
		if got := objectOf(text); (got == nil) != (fields == nil) || !maps.EqualFunc(got, fields, same) {
			t.Errorf("%q as an object is %q, want %q", text, got, fields)
		}
		var elements []json.RawMessage
		if json.Unmarshal(text, &elements) != nil {
			elements = nil
		}
		if got := listOf(text); (got == nil) != (elements == nil) || !slices.EqualFunc(got, elements, same) {
			t.Errorf("%q as a list is %q, want %q", text, got, elements)
		}
	})
}
