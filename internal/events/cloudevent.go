package events

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/usagerow"
	"quotaledger/policy"
)

// specVersion is the attribute that every CloudEvent has.
const specVersion = "specversion"

// maxIgnored is how many unread keys of an event's data are named.
const maxIgnored = 5

// keyKind is what the latest policy makes of a key in a CloudEvent's data.
type keyKind int

const (
	unknownKey keyKind = iota
	attributeKey
	meterKey
	moneyKey
)

// httpAttributes returns those of a CloudEvent in binary mode, or nil for any other request.
func httpAttributes(header http.Header) map[string]string {
	attributes := map[string]string{}
	for key := range header {
		if name, ok := strings.CutPrefix(strings.ToLower(key), "ce-"); ok {
			attributes[name] = header.Get(key)
			if plain, err := url.PathUnescape(attributes[name]); err == nil {
				attributes[name] = plain
			}
		}
	}
	return ifBinary(attributes, header.Get("Content-Type"))
}

// recordAttributes is httpAttributes for a record of the topic.
func recordAttributes(headers []kgo.RecordHeader) map[string]string {
	attributes, contentType := map[string]string{}, ""
	for _, h := range headers {
		if name, ok := strings.CutPrefix(h.Key, "ce_"); ok {
			attributes[name] = string(h.Value)
		} else if h.Key == "content-type" {
			contentType = string(h.Value)
		}
	}
	return ifBinary(attributes, contentType)
}

// ifBinary goes by the content type too, because a structured event may repeat its attributes in headers.
func ifBinary(attributes map[string]string, contentType string) map[string]string {
	if attributes[specVersion] == "" || strings.HasPrefix(strings.ToLower(contentType), "application/cloudevents") {
		return nil
	}
	return attributes
}

func (d *decoder) binaryEvent(attributes map[string]string, data []byte) (e event) {
	fields := object{}
	for name, value := range attributes {
		if strings.ToValidUTF8(value, "") != value {
			e.reject(name, "is not valid UTF-8")
		}
		fields[name], _ = json.Marshal(value) // A string always encodes.
	}
	if data = bytes.TrimSpace(data); len(data) > 0 {
		fields["data"] = data
	}
	d.readCloudEvent(&e, fields)
	return e
}

// readCloudEvent finds the fields where `import` does. Where that has flags to name the meters and the
// attributes, here the policy names them, or the data has `usage` and `attributes`.
func (d *decoder) readCloudEvent(e *event, fields object) {
	data := mapOf(e, "data", fields["data"], func(_ string, value json.RawMessage) json.RawMessage { return value })
	if fields["data_base64"] != nil {
		e.reject("data_base64", "is not read; send the usage as JSON, in data")
	}
	// field takes what it finds out of the data.
	field := func(names ...string) (value json.RawMessage) {
		for _, from := range []object{fields, data} {
			for _, name := range names {
				if isAbsent(value) {
					value = from[name]
					delete(from, name)
				}
			}
		}
		return value
	}
	e.id, e.source = e.scalar("id", field("id")), e.scalar("source", fields["source"])
	e.readTime(field("time", "timestamp"))
	r := &e.request
	if r.Tenant = e.scalar("tenant", field("tenant", "tenant_id")); r.Tenant == "" {
		r.Tenant = e.scalar("subject", fields["subject"])
	}
	r.App, r.Endpoint = e.scalar("app", field("app")), e.scalar("endpoint", field("endpoint"))
	r.Method, r.Path = e.scalar("method", field("method")), e.scalar("path", field("path"))
	r.Attributes, r.Usage = mapOf(e, "data.attributes", field("attributes"), e.scalar), mapOf(e, "data.usage", field("usage"), e.units)

	amount := func(field, meter string, value json.RawMessage) {
		if _, twice := r.Usage[meter]; twice {
			e.reject(field, "gives a second amount of %q", meter)
		}
		if d.kindOf(meter) != moneyKey {
			r.Usage[meter] = e.units(field, value)
		} else if units, ok := usagerow.Billionths(e.scalar(field, value)); ok {
			r.Usage[meter] = units
		} else {
			e.reject(field, "is money, and must be from 0 to %d with at most 9 decimals", policy.MaxAmount/policy.Billionths)
		}
	}
	if meter, units := e.scalar("meter", field("meter")), field("units", "quantity"); meter != "" || !isAbsent(units) {
		if isAbsent(units) {
			units = json.RawMessage("1")
		}
		amount("units", cmp.Or(meter, policy.Requests), units)
	}
	var ignored []string
	for _, key := range slices.Sorted(maps.Keys(data)) {
		switch d.kindOf(key) {
		case unknownKey:
			ignored = append(ignored, key)
		case attributeKey:
			r.Attributes[key] = e.scalar("data."+key, data[key])
		case meterKey, moneyKey:
			amount("data."+key, key, data[key])
		}
	}
	if len(ignored) > 0 {
		e.notes = append(e.notes, fmt.Sprintf("ignored the keys %.64q of data, which the policy has neither as meters nor as attributes", ignored[:min(len(ignored), maxIgnored)]))
	}
}

func (d *decoder) kindOf(key string) keyKind {
	kind, known := d.kinds[key]
	if known || d.history.Latest() == nil {
		return kind
	}
	if d.limits == nil {
		d.limits = d.history.Latest().Policy.AllLimits()
	}
	name := policy.Normalize(key)
	switch {
	case slices.ContainsFunc(d.limits, func(l *policy.Limit) bool { return l.Meter == name && l.Currency != "" }):
		kind = moneyKey
	case name == policy.Requests || slices.ContainsFunc(d.limits, func(l *policy.Limit) bool { return l.Reads(name) }):
		kind = meterKey
	case usagerow.Keeps(d.history, key):
		kind = attributeKey
	}
	d.kinds[key] = kind
	return kind
}
