// Package event defines the billing events: CloudEvents 1.0 in JSON, whose ids follow from what
// they are about, so that any biller at any time names the same fact the same way.
// Their JSON Schemas are in schemas/events.
package event

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/google/uuid"

	"quotaledger/policy"
)

// Type is a CloudEvents type.
type Type string

// The types of billing event.
const (
	ThresholdReached Type = "quotaledger.threshold.reached.v1"
	BalanceLow       Type = "quotaledger.balance.low.v1"
	StatementClosed  Type = "quotaledger.statement.closed.v1"
	StatementRevised Type = "quotaledger.statement.revised.v1"
	PeriodClosed     Type = "quotaledger.period.closed.v1"
	PeriodAdjusted   Type = "quotaledger.period.adjusted.v1"
	GrantMade        Type = "quotaledger.grant.made.v1"
	GrantVoided      Type = "quotaledger.grant.voided.v1"
	GrantExpired     Type = "quotaledger.grant.expired.v1"
)

// Types lists every type.
func Types() []Type {
	return []Type{ThresholdReached, StatementClosed, StatementRevised, PeriodClosed, PeriodAdjusted, GrantMade, GrantVoided, GrantExpired, BalanceLow}
}

// ContentType is the media type of an encoded event.
const ContentType = "application/cloudevents+json"

// format is the format number that this build writes, and the newest that it reads.
const format = 1

// ErrNewerFormat marks an event that only a later build can read. It must not be skipped.
var ErrNewerFormat = errors.New("the billing event is in a newer format: upgrade quotaledger")

// Data is what an event says: a *Threshold, a *LowBalance, a *Statement, a *Posting, a *GrantChange or a *GrantExpiry.
type Data interface {
	// EventID is the id of the one event that may carry this data.
	EventID() string
	eventType() Type
	tenant() string
	summary() string
}

// Event is one record of the billing topic.
type Event struct {
	// Time is when the biller emitted the event.
	Time policy.Instant
	Data Data
}

// ID returns the event's id.
func (e Event) ID() string { return e.Data.EventID() }

// Type returns the event's type.
func (e Event) Type() Type { return e.Data.eventType() }

// Tenant returns the event's key. It is empty for a limit across tenants.
func (e Event) Tenant() string { return e.Data.tenant() }

type envelope[D any] struct {
	SpecVersion     string         `json:"specversion"`
	ID              string         `json:"id"`
	Source          string         `json:"source"`
	Type            Type           `json:"type"`
	Subject         string         `json:"subject,omitempty"`
	Time            policy.Instant `json:"time"`
	DataContentType string         `json:"datacontenttype"`
	Format          int            `json:"format"`
	Data            D              `json:"data"`
}

// Encode writes the event in the structured JSON mode of CloudEvents.
func (e Event) Encode() ([]byte, error) {
	return json.Marshal(envelope[Data]{
		SpecVersion: "1.0", ID: e.ID(), Source: "/quotaledger", Type: e.Type(), Subject: e.Tenant(),
		Time: e.Time, DataContentType: "application/json", Format: format, Data: e.Data,
	})
}

// Decode reads what Encode wrote.
func Decode(encoded []byte) (Event, error) {
	var outer envelope[json.RawMessage]
	if err := json.Unmarshal(encoded, &outer); err != nil {
		return Event{}, fmt.Errorf("not a billing event: %w", err)
	}
	if outer.Format > format {
		return Event{}, fmt.Errorf("format %d: %w", outer.Format, ErrNewerFormat)
	}
	e := Event{Time: outer.Time}
	switch outer.Type {
	case ThresholdReached:
		e.Data = new(Threshold)
	case BalanceLow:
		e.Data = new(LowBalance)
	case StatementClosed, StatementRevised:
		e.Data = new(Statement)
	case PeriodClosed, PeriodAdjusted:
		e.Data = new(Posting)
	case GrantMade, GrantVoided:
		e.Data = new(GrantChange)
	case GrantExpired:
		e.Data = new(GrantExpiry)
	default:
		return Event{}, fmt.Errorf("not a billing event: its type is %q", outer.Type)
	}
	if err := json.Unmarshal(outer.Data, e.Data); err != nil {
		return Event{}, fmt.Errorf("billing event %q: %w", outer.ID, err)
	}
	if e.ID() != outer.ID || e.Type() != outer.Type {
		return Event{}, fmt.Errorf("billing event %q: its id or type does not follow from its data", outer.ID)
	}
	return e, nil
}

// newID returns a name-based UUID. Each part carries its length, so no two lists give one name.
func newID(parts ...string) string {
	name := []byte("quotaledger")
	for _, part := range parts {
		name = append(name, '/')
		name = strconv.AppendInt(name, int64(len(part)), 10)
		name = append(append(name, ':'), part...)
	}
	return uuid.NewSHA1(uuid.NameSpaceURL, name).String()
}
