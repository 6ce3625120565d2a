package door

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"quotaledger/enforcer"
	"quotaledger/internal/problem"
	"quotaledger/policy"
)

// writeResponse encodes c.answer into c.out, as a RateLimitResponse.
func (c *envoyCall) writeResponse(options Options) error {
	const overallCode, statuses, responseHeadersToAdd, rawBody, dynamicMetadata = 1, 2, 3, 5, 6
	a, w := &c.answer, &c.out
	*w = (*w)[:0]
	// Every refusal is OVER_LIMIT, an outage too: Envoy lets a call through on an error.
	w.number(overallCode, envoyCode(a.Allowed))
	for i := range c.parts {
		status := w.open(statuses)
		c.writeStatus(i)
		w.close(status)
	}
	c.headers.build(a, options.LegacyHeaders)
	for _, field := range c.headers.fields {
		w.pair(responseHeadersToAdd, field.name, c.headers.value(field))
	}
	if !a.Allowed {
		w.pair(responseHeadersToAdd, "Content-Type", []byte(problem.ContentType))
		w.bytes(rawBody, denial(a).JSON())
	}
	metadata := w.open(dynamicMetadata)
	err := c.writeMetadata(options.EnvoyMetadata)
	w.close(metadata)
	return err
}

func envoyCode(ok bool) uint64 {
	if ok {
		return uint64(rlsv3.RateLimitResponse_OK)
	}
	return uint64(rlsv3.RateLimitResponse_OVER_LIMIT)
}

func clamp32(n int64) uint64 { return uint64(min(max(n, 0), math.MaxUint32)) }

// passed reports whether a descriptor had room. Under quota_mode it may have none in an allowed call.
func (c *envoyCall) passed(part *enforcer.PartStatus) bool {
	return part.Reason == enforcer.ReasonOK && !slices.ContainsFunc(part.Limits, func(i int) bool {
		l := &c.answer.Limits[i]
		return l.Over && l.Limit.QuotaMode && l.Limit.Mode == policy.Enforce
	})
}

// writeStatus writes the fields of a DescriptorStatus.
func (c *envoyCall) writeStatus(i int) {
	const code, currentLimit, limitRemaining, durationUntilReset = 1, 2, 3, 4
	a, w := &c.answer, &c.out
	part := &a.Parts[i]
	w.number(code, envoyCode(c.passed(part)))
	switch {
	// Envoy can turn a status into X-RateLimit headers, so what a plan hides is hidden here too.
	case hidesNumbers(a), a.Reason == enforcer.ReasonUnavailable:
	case part.Limit >= 0:
		l := &a.Limits[part.Limit]
		limit := w.open(currentLimit)
		w.rateLimit(l)
		w.close(limit)
		w.number(limitRemaining, clamp32(l.Remaining))
		// Envoy drops a fraction of a second, which would send its clients back too early.
		w.duration(durationUntilReset, time.Duration(seconds(l.Reset))*time.Second)
	case len(part.Unlimited) > 0:
		w.number(limitRemaining, math.MaxUint32)
	}
}

// nominalWindows let a calendar's day, week, month, quarter or year keep its name whatever its length.
var nominalWindows = map[policy.WindowUnit]time.Duration{
	policy.Daily: day, policy.Week: 7 * day, policy.Month: 30 * day, policy.Quarter: 90 * day, policy.Year: 365 * day,
}

// rateLimit writes the fields of a RateLimit. Slots, lifetime quotas and rates over a fraction of
// a second have no unit.
func (w *writer) rateLimit(l *enforcer.LimitStatus) {
	const requestsPerUnit, unit, name, unitMultiplier = 1, 2, 3, 4
	w.number(requestsPerUnit, clamp32(l.Max))
	w.text(name, l.Limit.Name)
	window := l.Window
	if nominal, ok := nominalWindows[l.Limit.Window]; ok && l.Limit.Kind == policy.Quota {
		window = nominal
	}
	for _, u := range envoyUnits {
		if window < u.length || window%u.length != 0 {
			continue
		}
		w.number(unit, uint64(u.unit))
		if window > u.length {
			wrapper := w.open(unitMultiplier)
			w.number(1, uint64(window/u.length))
			w.close(wrapper)
		}
		return
	}
}

// writeMetadata writes the members of the dynamic metadata, a google.protobuf.Struct.
func (c *envoyCall) writeMetadata(repeatRequest bool) error {
	c.out.stringMember("reason", string(c.answer.Reason))
	if id := decisionID(&c.answer); id != "" {
		c.out.stringMember("decision_id", id)
	}
	passed, err := c.passedMetadata()
	if err != nil || passed == nil && !repeatRequest {
		return err
	}
	members := map[string]*structpb.Value{}
	if passed != nil {
		members["metadata"] = structpb.NewStructValue(passed)
	}
	if repeatRequest {
		c.describeRequest(members)
	}
	c.out, err = proto.MarshalOptions{}.MarshalAppend(c.out, &structpb.Struct{Fields: members})
	return err
}

func (w *writer) stringMember(name, text string) {
	const fields, key, value, stringValue = 1, 1, 2, 3
	member := w.open(fields)
	w.text(key, name)
	wrapper := w.open(value)
	w.text(stringValue, text)
	w.close(wrapper)
	w.close(member)
}

// passedMetadata merges the `metadata` of the limits of each descriptor that was not over. With
// quota_mode, that is how a route learns which of several budgets still has room.
func (c *envoyCall) passedMetadata() (*structpb.Struct, error) {
	var merged *structpb.Struct
	for _, part := range c.answer.Parts {
		for _, i := range part.Limits {
			limit := c.answer.Limits[i].Limit
			if limit.Metadata == nil || !c.passed(&part) {
				continue
			}
			next := new(structpb.Struct)
			if err := next.UnmarshalJSON(limit.Metadata); err != nil {
				return nil, fmt.Errorf("the metadata of limit %q: %w", limit.Name, err)
			}
			merged = overlay(merged, next)
		}
	}
	return merged, nil
}

// overlay merges two objects, and the objects within them. Where both set a member, earlier wins.
func overlay(earlier, later *structpb.Struct) *structpb.Struct {
	if len(later.GetFields()) == 0 {
		return earlier
	}
	for name, value := range earlier.GetFields() {
		if inner := later.Fields[name].GetStructValue(); inner != nil && value.GetStructValue() != nil {
			value = structpb.NewStructValue(overlay(value.GetStructValue(), inner))
		}
		later.Fields[name] = value
	}
	return later
}

// describeRequest adds the members that envoyproxy/ratelimit sends.
func (c *envoyCall) describeRequest(members map[string]*structpb.Value) {
	members["domain"] = structpb.NewStringValue(c.domain)
	descriptors := new(structpb.ListValue)
	for r := (reader{unread: c.wire, malformed: new(bool)}); r.next(); {
		switch {
		case r.tag == 2<<3|delimited:
			descriptors.Values = append(descriptors.Values, describeDescriptor(r.nested()))
		case r.tag == 3<<3|varint && r.number != 0:
			members["hitsAddend"] = structpb.NewNumberValue(float64(r.number))
		}
	}
	members["descriptors"] = structpb.NewListValue(descriptors)
}

func describeDescriptor(r reader) *structpb.Value {
	entries := new(structpb.ListValue)
	members := map[string]*structpb.Value{"entries": structpb.NewListValue(entries)}
	for r.next() {
		switch r.tag {
		case 1<<3 | delimited:
			key, value := readEntry(r.nested())
			entries.Values = append(entries.Values, structpb.NewStringValue(strings.ToValidUTF8(key+"="+value, "\ufffd")))
		case 2<<3 | delimited:
			if override := new(commonv3.RateLimitDescriptor_RateLimitOverride); proto.Unmarshal([]byte(r.text), override) == nil {
				members["limit"] = structpb.NewStringValue(override.String())
			}
		case 3<<3 | delimited:
			members["hitsAddend"] = structpb.NewNumberValue(float64(readWrapped(r.nested())))
		}
	}
	return structpb.NewStructValue(&structpb.Struct{Fields: members})
}
