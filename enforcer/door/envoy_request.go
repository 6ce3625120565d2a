package door

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

// These descriptor keys say what Envoy's protocol has no field for. They take no part in matching.
const (
	keyTraceID  = "quotaledger.trace_id"
	keyMeter    = "quotaledger.meter"
	keyHappened = "quotaledger.happened"
)

type envoyUnit struct {
	unit   rlsv3.RateLimitResponse_RateLimit_Unit
	length time.Duration
}

const day = 24 * time.Hour

// envoyUnits are longest first. A request's units have the same numbers as a response's.
var envoyUnits = []envoyUnit{
	{rlsv3.RateLimitResponse_RateLimit_YEAR, 365 * day},
	{rlsv3.RateLimitResponse_RateLimit_MONTH, 30 * day},
	{rlsv3.RateLimitResponse_RateLimit_WEEK, 7 * day},
	{rlsv3.RateLimitResponse_RateLimit_DAY, day},
	{rlsv3.RateLimitResponse_RateLimit_HOUR, time.Hour},
	{rlsv3.RateLimitResponse_RateLimit_MINUTE, time.Minute},
	{rlsv3.RateLimitResponse_RateLimit_SECOND, time.Second},
}

const longestOverride = 3650 * day

// descriptorMemory is what the descriptor at one position can reuse from the previous call.
type descriptorMemory struct {
	attributes map[string]string
	usage      map[string]int64
	keys       string
}

// readRequest turns the RateLimitRequest in c.wire into a part for each descriptor.
func (c *envoyCall) readRequest() error {
	c.domain, c.parts, c.options = "", c.parts[:0], enforcer.Options{NeverSettles: true}
	c.ownHits = false
	var malformed bool
	var hits uint32
	descriptors := 0
	for r := (reader{unread: c.wire, malformed: &malformed}); r.next(); {
		switch r.tag {
		case 1<<3 | delimited:
			c.domain = r.text
		case 2<<3 | delimited:
			descriptors++
		case 3<<3 | varint:
			hits = uint32(r.number)
		}
	}
	switch {
	case malformed:
	case c.domain == "":
		return invalid("domain", "is empty")
	case descriptors == 0 || descriptors > enforcer.MaxParts:
		return invalid("descriptors", fmt.Sprintf("there are %d, and there must be from 1 to %d", descriptors, enforcer.MaxParts))
	}
	for r := (reader{unread: c.wire, malformed: &malformed}); r.next(); {
		if r.tag != 2<<3|delimited {
			continue
		}
		if fault := c.readDescriptor(r.nested(), hits); fault != nil {
			return invalid(fmt.Sprintf("descriptors[%d].%s", len(c.parts)-1, fault.Field), fault.Problem)
		}
	}
	if malformed {
		return invalid("request", "is not a RateLimitRequest")
	}
	return nil
}

func (c *envoyCall) readDescriptor(r reader, requestHits uint32) *policy.FieldError {
	if len(c.descriptors) == len(c.parts) {
		c.descriptors = append(c.descriptors, descriptorMemory{attributes: map[string]string{}, usage: map[string]int64{}})
	}
	memory := &c.descriptors[len(c.parts)]
	clear(memory.attributes)
	c.parts = append(c.parts, enforcer.Part{Request: policy.Request{Attributes: memory.attributes}})
	part := &c.parts[len(c.parts)-1]
	c.keys = c.keys[:0]

	meter, hits, entries := policy.Requests, uint64(requestHits), 0
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			if entries++; entries > maxEntries {
				return &policy.FieldError{Field: "entries", Problem: fmt.Sprintf("there are more than %d", maxEntries)}
			}
			switch key, value := readEntry(r.nested()); key {
			case keyTraceID:
				// Of several it is the least, whatever the order of the descriptors.
				if id := fit(value, policy.MaxFieldLength); c.options.TraceID == "" || id < c.options.TraceID {
					c.options.TraceID = id
				}
			case keyHappened:
				c.options.Happened = c.options.Happened || value == "true"
			case keyMeter:
				meter = value
			default:
				c.addEntry(&part.Request, key, value)
			}
		case 2<<3 | delimited:
			if part.Override = readOverride(r.nested()); part.Override.Period == 0 {
				return &policy.FieldError{Field: "limit", Problem: "needs a unit, and a period of at most ten years"}
			}
		case 3<<3 | delimited:
			hits = readWrapped(r.nested())
			part.Look, c.ownHits = hits == 0, c.ownHits || hits > 0
		case 4<<3 | varint:
			part.Refund = r.number != 0
		}
	}
	if hits > uint64(policy.MaxAmount) {
		return &policy.FieldError{Field: "hits_addend", Problem: fmt.Sprintf("is %d, and the most is %d", hits, policy.MaxAmount)}
	}
	// With no count from Envoy, the endpoint's cost applies.
	if hits > 0 || meter != policy.Requests {
		clear(memory.usage)
		memory.usage[policy.Requests] = 0
		memory.usage[meter] = max(int64(hits), 1)
		part.Usage = memory.usage
	}
	if memory.keys != string(c.keys) {
		memory.keys = string(c.keys)
	}
	part.Attributes["envoy.domain"], part.Attributes["envoy.keys"] = c.domain, memory.keys
	return nil
}

// maxEntries leaves room among the attributes for envoy.domain and envoy.keys.
const maxEntries = policy.MaxAttributes - 2

func (c *envoyCall) addEntry(r *policy.Request, key, value string) {
	repeats := 0
	if len(c.keys) > 0 {
		for earlier := range bytes.SplitSeq(c.keys, []byte{','}) {
			if string(earlier) == key {
				repeats++
			}
		}
		c.keys = append(c.keys, ',')
	}
	c.keys = append(c.keys, key...)
	if repeats > 0 {
		key += "#" + strconv.Itoa(repeats+1)
	}
	if value == "" && (key == "tenant" || key == "endpoint" || key == "path") {
		r.Blank = append(r.Blank, key)
	}
	switch key {
	case "tenant":
		r.Tenant = value
	case "app":
		r.App = fit(value, policy.MaxFieldLength)
	case "endpoint":
		r.Endpoint = value
	case "method":
		r.Method = fit(value, policy.MaxFieldLength)
	case "path":
		r.Path = value[:min(len(value), policy.MaxPathLength)]
	default:
		r.Attributes[key] = fit(value, policy.MaxValueLength)
	}
}

// fit makes a value acceptable, and keeps it distinct from others. Envoy copies values from its
// clients' headers and lets a call through when we answer with an error, so refusing an overlong
// or binary value would let a client escape its limits by sending one.
func fit(value string, most int) string {
	// To a policy an empty value is an absent one, which no `per` limit counts.
	if value == "" {
		return policy.BlankValue
	}
	text := len(value)
	for i, r := range value {
		if r < ' ' || r == 0x7f || r == utf8.RuneError {
			text = i
			break
		}
	}
	if text == len(value) && text <= most {
		return value
	}
	digest := sha256.Sum256([]byte(value))
	suffix := "~" + hex.EncodeToString(digest[:16])
	return strings.ToValidUTF8(value[:min(text, most-len(suffix))], "") + suffix
}

func readEntry(r reader) (key, value string) {
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			key = r.text
		case 2<<3 | delimited:
			value = r.text
		}
	}
	return key, value
}

// readOverride leaves the period 0 if the message gives none that can be used.
func readOverride(r reader) enforcer.Override {
	var override enforcer.Override
	var unit time.Duration
	times := uint64(1)
	for r.next() {
		switch r.tag {
		case 1<<3 | varint:
			override.Count = int64(uint32(r.number))
		case 2<<3 | varint:
			for _, u := range envoyUnits {
				if uint64(u.unit) == r.number {
					unit = u.length
				}
			}
		case 3<<3 | delimited:
			times = readWrapped(r.nested())
		}
	}
	if unit > 0 && times <= uint64(longestOverride/unit) {
		override.Period = unit * time.Duration(times)
	}
	return override
}

// readWrapped reads a UInt32Value or a UInt64Value.
func readWrapped(r reader) (value uint64) {
	for r.next() {
		if r.tag == 1<<3|varint {
			value = r.number
		}
	}
	return value
}
