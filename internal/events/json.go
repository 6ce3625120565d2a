package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// decoder reads one batch. It decodes each event apart, so that a fault is that event's alone.
type decoder struct {
	history *policy.History
	// limits are those of the latest policy, once a CloudEvent has needed them.
	limits []*policy.Limit
	// kinds holds what the policy makes of each key that the batch's CloudEvents have had in their data.
	kinds map[string]keyKind
}

func newDecoder(history *policy.History) *decoder {
	return &decoder{history: history, kinds: map[string]keyKind{}}
}

// message reads a request's body or a record's value. attributes are those of a CloudEvent in binary mode, or nil.
func (d *decoder) message(attributes map[string]string, body []byte) ([]event, error) {
	if attributes != nil {
		return []event{d.binaryEvent(attributes, body)}, nil
	}
	elements, err := elementsOf(body)
	if err == nil {
		err = checkBatchSize(len(elements))
	}
	if err != nil {
		return nil, err
	}
	events := make([]event, len(elements))
	for i, element := range elements {
		events[i] = d.event(element)
	}
	return events, nil
}

// elementsOf takes one event, a list of them, or an object that has such a list as `events`.
func elementsOf(body []byte) (elements []json.RawMessage, err error) {
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if elements = listOf(body); elements != nil {
		return elements, nil
	}
	fields := objectOf(body)
	switch {
	case fields == nil:
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(body, new(json.RawMessage))); ok {
			return nil, invalid("body", "is not JSON: %v, at byte %d", syntax, syntax.Offset)
		}
		return nil, invalid("body", "must be an object or a list")
	case fields["events"] == nil && (fields["id"] != nil || fields["tenant"] != nil || fields[specVersion] != nil):
		return []json.RawMessage{body}, nil
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if key != "events" {
			return nil, invalid(key, "is not a field; the only one is events")
		}
	}
	if elements = listOf(fields["events"]); elements == nil && string(fields["events"]) != "null" {
		return nil, invalid("events", "must be a list")
	}
	return elements, nil
}

func (d *decoder) event(element json.RawMessage) (e event) {
	switch fields := objectOf(element); {
	case fields == nil:
		e.reject("events", "an event must be an object")
	case fields[specVersion] != nil:
		d.readCloudEvent(&e, fields)
	default:
		e.readOwn(fields)
	}
	return e
}

// reject keeps the fault of the first field by name, so that the answer does not depend on the order of a map.
func (e *event) reject(field, format string, args ...any) {
	if e.fault == nil || field < e.fault.Field {
		e.fault = invalid(field, format, args...)
	}
}

func (e *event) readOwn(fields object) {
	for key, value := range fields {
		switch key {
		case "id":
			e.id = e.text(key, value)
		case "time":
			e.readTime(value)
		case "tenant":
			e.request.Tenant = e.text(key, value)
		case "app":
			e.request.App = e.text(key, value)
		case "endpoint":
			e.request.Endpoint = e.text(key, value)
		case "attributes":
			e.request.Attributes = mapOf(e, key, value, e.text)
		case "usage":
			e.request.Usage = mapOf(e, key, value, e.units)
		default:
			e.reject(key, "is not a field; an event has id, time, tenant, app, endpoint, attributes and usage")
		}
	}
}

func isAbsent(value json.RawMessage) bool { return value == nil || string(value) == "null" }

func mapOf[V any](e *event, field string, value json.RawMessage, read func(field string, value json.RawMessage) V) map[string]V {
	var fields object
	if !utf8.Valid(value) {
		e.reject(field, "is not valid UTF-8")
	} else if !isAbsent(value) {
		if fields = objectOf(value); fields == nil {
			e.reject(field, "must be an object")
		}
	}
	values := make(map[string]V, len(fields))
	for key, value := range fields {
		if !isAbsent(value) {
			values[key] = read(field+"."+key, value)
		}
	}
	return values
}

// text reads a string.
func (e *event) text(field string, value json.RawMessage) (text string) {
	switch {
	case isAbsent(value):
	case !utf8.Valid(value):
		// Decoding would replace the bytes, and make different ids alike.
		e.reject(field, "is not valid UTF-8")
	case value[0] == '"' && bytes.IndexByte(value, '\\') < 0:
		return string(value[1 : len(value)-1])
	case json.Unmarshal(value, &text) != nil:
		e.reject(field, "must be a string")
	}
	return text
}

// scalar reads a string, a number or a boolean as an import reads a cell.
func (e *event) scalar(field string, value json.RawMessage) string {
	if isAbsent(value) || strings.ContainsRune(`"{[`, rune(value[0])) {
		return strings.TrimSpace(e.text(field, value))
	}
	return string(value)
}

func (e *event) readTime(value json.RawMessage) {
	text := e.scalar("time", value)
	if text == "" {
		return
	}
	var err error
	if e.at, err = (sheet.Calendar{}).Time(clipped(text, policy.MaxFieldLength)); err != nil {
		e.reject("time", "%.64q is not a time with its zone, such as 2026-03-10T09:00:00Z", text)
	}
}

// units reads a whole number in any form that protobuf's JSON allows, such as 1000, "1000", 1000.0 or 1e3.
func (e *event) units(field string, value json.RawMessage) int64 {
	text := e.scalar(field, value)
	// A float holds every whole number up to MaxAmount exactly.
	units, err := strconv.ParseFloat(text, 64)
	if err != nil || strings.ContainsAny(text, "xX_") || units != math.Trunc(units) || units < 0 || units > float64(policy.MaxAmount) {
		e.reject(field, "is %.64q, and must be a whole number from 0 to %d", text, policy.MaxAmount)
		return 0
	}
	return int64(units)
}
