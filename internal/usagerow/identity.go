package usagerow

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// The ledger stores what this file works out, so for a row that the first release could read none of it may change.

// Digest names a row, or its content.
type Digest [16]byte

// DigestOf tells the parts apart, whatever they hold.
func DigestOf(parts ...string) Digest {
	text := make([]byte, 0, 256)
	for _, part := range parts {
		text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...)
	}
	sum := sha256.Sum256(text)
	return Digest(sum[:len(Digest{})])
}

// CloudEventID is the id of a CloudEvent's row. A source is a URI, which has no space.
func CloudEventID(source, id string) string { return source + " " + id }

// Fact is what a repeat of an id should agree on: the time and the amounts.
func (r Row) Fact() Digest {
	parts := []string{strconv.FormatInt(r.Entry.GetTimeUs(), 10), strconv.FormatInt(r.Amounts()[0].GetUnits(), 10)}
	for _, amount := range r.Amounts()[1:] {
		parts = append(parts, amount.GetMeter(), strconv.FormatInt(amount.GetUnits(), 10))
	}
	return DigestOf(parts...)
}

// contentOf covers all that a row says but its id. It holds nothing of what the row is charged to,
// which a tenant record with a past date can change.
func contentOf(r Row, match *policy.Match) Digest {
	var given []byte
	for _, a := range match.Given() {
		given = strconv.AppendQuote(strconv.AppendQuote(given, a.Key), a.Value)
	}
	fact := r.Fact()
	return DigestOf(r.Tenant(), r.Amounts()[0].GetMeter(), string(fact[:]), match.App, match.Endpoint, string(given))
}

// Name names the entry and its tallies. A look-up cannot see a row that has not reached ClickHouse yet.
// Both copies then get the same name, so they count once.
func (r Row) Name(generation uint32) {
	digest := DigestOf(r.Tenant(), r.ID(), r.Amounts()[0].GetMeter())
	name := hex.EncodeToString(digest[:])
	if generation > 1 {
		name += "." + strconv.FormatUint(uint64(generation), 10)
	}
	r.Entry.Name = ledger.NamedTally(ledger.ByRow, name, 0).GetName()
	for _, charge := range r.Entry.GetCharges() {
		charge.Tally = ledger.NamedTally(ledger.ByRow, name, charge.GetUnits())
	}
}
