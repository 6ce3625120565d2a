package events

import (
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// EncodeJSON gives for an answer of CallJSON what httpjson.Encode would, which takes as long as the events took to read.
func (*Service) EncodeJSON(answer proto.Message) []byte {
	results := answer.(*quotaledgerv1.SendEventsResponse).GetResults()
	body := append(make([]byte, 0, 16+128*len(results)), `{"results":[`...)
	text := func(before, value string) {
		body, _ = jsontext.AppendQuote(append(body, before...), value) // It replaces what is not UTF-8.
	}
	for i, r := range results {
		if i > 0 {
			body = append(body, ',')
		}
		text(`{"id":`, r.GetId())
		text(`,"status":`, r.GetStatus())
		text(`,"detail":`, r.GetDetail())
		text(`,"field":`, r.GetField())
		body = append(strconv.AppendBool(append(body, `,"repeat":`...), r.GetRepeat()), '}')
	}
	return append(body, "]}\n"...)
}
