package bench

import (
	"errors"
	"iter"
	"strings"

	"github.com/cespare/xxhash/v2"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"quotaledger/enforcer"
)

// The generator often shares its processors with the server, and generated messages would cost it
// more than a batch costs the server. So it writes and reads only the fields that it needs.

// requests builds a load's messages.
type requests struct {
	Load
	descriptors [][]entry
}

type entry struct{ key, value string }

func newRequests(load Load) requests {
	r := requests{Load: load}
	for _, descriptor := range load.Descriptors {
		var entries []entry
		for text := range strings.SplitSeq(descriptor, ",") {
			key, value, _ := strings.Cut(text, "=")
			entries = append(entries, entry{key, value})
		}
		r.descriptors = append(r.descriptors, entries)
	}
	return r
}

func appendField[T string | []byte](message []byte, field protowire.Number, value T) []byte {
	message = protowire.AppendTag(message, field, protowire.BytesType)
	return append(protowire.AppendVarint(message, uint64(len(value))), value...)
}

func appendNumber(message []byte, field protowire.Number, n int64) []byte {
	if n == 0 {
		return message
	}
	return protowire.AppendVarint(protowire.AppendTag(message, field, protowire.VarintType), uint64(n))
}

func (r *requests) build(checks int, tenant func() []byte) []byte {
	message := make([]byte, 0, 128+24*checks)
	switch r.API {
	case Envoy:
		return r.envoy(message, tenant())
	case Check:
		return r.check(message, tenant())
	}
	const checksField, omitHeaders = 1, 2
	var space [64]byte
	for range checks {
		message = appendField(message, checksField, r.check(space[:0], tenant()))
	}
	if !r.Headers {
		message = appendNumber(message, omitHeaders, 1)
	}
	return message
}

func (r *requests) check(message, tenant []byte) []byte {
	const tenantField, priority = 1, 9
	return appendNumber(appendField(message, tenantField, tenant), priority, int64(r.Priority))
}

func (r *requests) envoy(message, tenant []byte) []byte {
	const domain, descriptors, entries, key, value = 1, 2, 1, 1, 2
	message = appendField(message, domain, r.Domain)
	var outer, inner [128]byte
	for _, d := range r.descriptors {
		descriptor := outer[:0]
		for _, e := range d {
			pair := appendField(inner[:0], key, e.key)
			if e.value == "{tenant}" {
				pair = appendField(pair, value, tenant)
			} else {
				pair = appendField(pair, value, e.value)
			}
			descriptor = appendField(descriptor, entries, pair)
		}
		message = appendField(message, descriptors, descriptor)
	}
	return message
}

// reply counts the answers in one response.
type reply struct {
	api API
	Counts
	malformed bool
}

// fields yields each field of a message: the bytes of a string or a message, or else its encoded value.
func (r *reply) fields(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(message) > 0 {
			field, kind, start := protowire.ConsumeTag(message)
			if r.malformed = r.malformed || start < 0; r.malformed {
				return
			}
			size := protowire.ConsumeFieldValue(field, kind, message[start:])
			if r.malformed = size < 0; r.malformed {
				return
			}
			value := message[start : start+size]
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if message = message[start+size:]; !yield(field, value) {
				return
			}
		}
	}
}

func (r *reply) first(message []byte, wanted protowire.Number) []byte {
	for field, value := range r.fields(message) {
		if field == wanted {
			return value
		}
	}
	return nil
}

func (r *reply) read(message []byte) {
	switch r.api {
	case Envoy:
		r.readEnvoy(message)
	case Check:
		r.readCheck(message)
	default:
		for _, result := range r.fields(message) {
			r.readCheck(result)
		}
	}
}

func (r *reply) readCheck(message []byte) {
	const allowedField, reasonField, idField, degradedField = 1, 2, 3, 5
	var allowed bool
	var reason, id []byte
	for field, value := range r.fields(message) {
		switch field {
		case allowedField:
			allowed = string(value) == "\x01"
		case reasonField:
			reason = value
		case idField:
			id = value
		case degradedField:
			if string(value) == "\x01" {
				r.Degraded++
			}
		}
	}
	r.count(allowed, reason, id)
}

func (r *reply) readEnvoy(message []byte) {
	const overallCode, dynamicMetadata, key, valueField, stringValue = 1, 6, 1, 2, 3
	var allowed bool
	var reason, id []byte
	for field, value := range r.fields(message) {
		switch field {
		case overallCode:
			allowed = len(value) == 1 && value[0] == byte(rlsv3.RateLimitResponse_OK)
		case dynamicMetadata:
			for _, member := range r.fields(value) {
				switch text := r.first(r.first(member, valueField), stringValue); string(r.first(member, key)) {
				case "reason":
					reason = text
				case "decision_id":
					id = text
				}
			}
		}
	}
	r.count(allowed, reason, id)
}

func (r *reply) count(allowed bool, reason, id []byte) {
	switch {
	case allowed:
		r.Allowed++
	case string(reason) == string(enforcer.ReasonUnavailable):
		r.Unavailable++
	default:
		r.Denied++
	}
	if len(id) > 0 {
		r.Recorded, r.Digest = r.Recorded+1, r.Digest+xxhash.Sum64(id)
	}
}

// codec sends encoded requests, and reads responses into a reply.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(request any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(request.([]byte))}, nil
}

func (codec) Unmarshal(data mem.BufferSlice, into any) error {
	buffer, r := data.MaterializeToBuffer(mem.DefaultBufferPool()), into.(*reply)
	defer buffer.Free()
	if r.read(buffer.ReadOnlyData()); r.malformed {
		return errors.New("the response is not a protobuf message")
	}
	return nil
}
