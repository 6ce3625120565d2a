package events

import (
	"testing"

	"quotaledger/internal/httpjson"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestAnAnswerIsEncodedAsOnEveryOtherRoute(t *testing.T) {
	for _, results := range [][]*quotaledgerv1.EventResult{
		nil,
		{{Id: "a", Status: accepted, Repeat: true}, {Id: "\"<é>\\\u2028\x7f", Status: rejected, Field: "usage.\n\t\x01", Detail: "&/"}},
	} {
		answer := &quotaledgerv1.SendEventsResponse{Results: results}
		want, err := httpjson.Encode(httpjson.Style, answer)
		must(t, err)
		if got := new(Service).EncodeJSON(answer); string(got) != string(want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
