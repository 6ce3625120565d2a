package events

import (
	"fmt"
	"strings"
	"time"

	"quotaledger/internal/usagerow"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// event is one event on its way from a decoder, through pricing, to the writer.
type event struct {
	id string
	// source is a CloudEvent's.
	source  string
	at      time.Time
	request policy.Request

	// row is set once the event is priced.
	row usagerow.Row
	// planless says that the fault is the tenant's lack of a plan, which a later history may mend.
	planless bool
	// tooOld becomes the fault unless the event is a repeat.
	tooOld *policy.FieldError

	// fault is why the event is rejected, or nil.
	fault  *policy.FieldError
	repeat bool
	// notes are what the sender should know of an event that is accepted.
	notes []string
}

func eventOf(message *quotaledgerv1.Event) event {
	e := event{id: message.GetId(), request: policy.Request{
		Tenant: message.GetTenant(), App: message.GetApp(), Endpoint: message.GetEndpoint(), Attributes: message.GetAttributes(), Usage: message.GetUsage(),
	}}
	if at := message.GetTime(); at.IsValid() {
		e.at = at.AsTime()
	} else if at != nil {
		e.fault = invalid("time", "is not a time")
	}
	return e
}

func (e *event) result() *quotaledgerv1.EventResult {
	if e.fault != nil {
		return &quotaledgerv1.EventResult{Id: clipped(e.id, policy.MaxFieldLength), Status: rejected, Field: e.fault.Field, Detail: e.fault.Error()}
	}
	return &quotaledgerv1.EventResult{Id: e.id, Status: accepted, Repeat: e.repeat, Detail: strings.Join(e.notes, "; ")}
}

// invalid returns a fault. The field may hold a sender's key, of any length.
func invalid(field, format string, args ...any) *policy.FieldError {
	return &policy.FieldError{Field: clipped(field, 2*policy.MaxFieldLength), Problem: fmt.Sprintf(format, args...)}
}

// clipped returns valid text of at most so many bytes.
func clipped(text string, most int) string {
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}
