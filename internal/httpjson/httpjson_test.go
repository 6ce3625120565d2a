package httpjson

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestABadTimeOrDurationIsToldHowToBeWritten(t *testing.T) {
	for _, c := range []struct {
		into       proto.Message
		body, want string
	}{
		{&quotaledgerv1.MintTokenRequest{}, `{"ttl": 900}`, `ttl: must be a string of seconds that ends in s, such as "900s"`},
		{&quotaledgerv1.AdjustRequest{}, `{"id": "a", "wait": "1m"}`, "wait: must be a string of seconds"},
		{&quotaledgerv1.Tenant{}, `{"at": "2027-03-01"}`, "at: must be an RFC 3339 time"},
		{&quotaledgerv1.Tenant{}, `{"discountExpiresAt": 1800000000}`, "discountExpiresAt: must be an RFC 3339 time"},
		{&quotaledgerv1.Tenant{}, `{"att": "2027-03-01"}`, `unknown field "att"`},
	} {
		if got := fmt.Sprint(Decode([]byte(c.body), c.into)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.body, got, c.want)
		}
	}
}
