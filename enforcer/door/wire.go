package door

import (
	"encoding/binary"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

// Generated messages take an allocation for each entry, status, map and string, and Envoy's also go
// through reflection. That is a large part of what a check costs, so the doors read
// checks and write decisions in wire format themselves. Tests hold both directions equal to
// the generated code.

// reader walks the fields of a protobuf message. What it returns are substrings of the message.
type reader struct {
	// unread is the part of the message after the current field.
	unread string
	// malformed is shared with the readers of nested messages.
	malformed *bool

	tag    uint64
	number uint64
	text   string
}

// The tag of a field is its number times 8, plus its wire type.
const (
	varint    = uint64(protowire.VarintType)
	delimited = uint64(protowire.BytesType)
)

// next moves to the next field, and reports false at the end of the message or at a fault.
func (r *reader) next() bool {
	if r.unread == "" {
		return false
	}
	r.tag = r.varint()
	switch protowire.Type(r.tag & 7) {
	case protowire.VarintType:
		r.number = r.varint()
	case protowire.BytesType:
		r.take(r.varint())
	case protowire.Fixed32Type:
		r.take(4)
	case protowire.Fixed64Type:
		r.take(8)
	default:
		*r.malformed = true
	}
	return !*r.malformed
}

// nested reads the current field as a message.
func (r *reader) nested() reader { return reader{unread: r.text, malformed: r.malformed} }

func (r *reader) take(size uint64) {
	if size > uint64(len(r.unread)) {
		*r.malformed = true
		return
	}
	r.text, r.unread = r.unread[:size], r.unread[size:]
}

func (r *reader) varint() (n uint64) {
	for i := range min(len(r.unread), binary.MaxVarintLen64) {
		n |= uint64(r.unread[i]&0x7f) << (7 * i)
		if r.unread[i] < 0x80 {
			r.unread = r.unread[i+1:]
			return n
		}
	}
	*r.malformed = true
	return 0
}

// writer appends the fields of a protobuf message.
type writer []byte

func (w *writer) number(field protowire.Number, n uint64) {
	if n != 0 {
		*w = protowire.AppendVarint(protowire.AppendTag(*w, field, protowire.VarintType), n)
	}
}

func (w *writer) text(field protowire.Number, text string) {
	if text != "" {
		*w = protowire.AppendString(protowire.AppendTag(*w, field, protowire.BytesType), text)
	}
}

func (w *writer) flag(field protowire.Number, set bool) { w.number(field, protowire.EncodeBool(set)) }

func (w *writer) bytes(field protowire.Number, b []byte) {
	*w = protowire.AppendBytes(protowire.AppendTag(*w, field, protowire.BytesType), b)
}

// open starts a nested message, and returns what close needs to end it.
func (w *writer) open(field protowire.Number) int {
	*w = append(protowire.AppendTag(*w, field, protowire.BytesType), 0)
	return len(*w)
}

// close fills in a nested message's size. open left one byte for it, which is usually enough.
func (w *writer) close(start int) {
	size := len(*w) - start
	if more := protowire.SizeVarint(uint64(size)) - 1; more > 0 {
		*w = append(*w, make([]byte, more)...)
		copy((*w)[start+more:], (*w)[start:start+size])
	}
	binary.PutUvarint((*w)[start-1:], uint64(size))
}

func (w *writer) duration(field protowire.Number, d time.Duration) {
	duration := w.open(field)
	w.number(1, uint64(d/time.Second))
	w.number(2, uint64(d%time.Second))
	w.close(duration)
}

// amount writes units of a limit on a money meter as money.
func (w *writer) amount(field protowire.Number, l *policy.Limit, units int64) {
	text := w.open(field)
	*w = l.AppendFormat(*w, units)
	w.close(text)
}

// decisionID writes nothing for a decision that has no entry of its own.
func (w *writer) decisionID(field protowire.Number, a *enforcer.Answer) {
	if a.ID.Seq != 0 {
		id := w.open(field)
		*w = a.ID.Append(*w)
		w.close(id)
	}
}

// pair writes a map's entry or a HeaderValue, which have the same fields.
func (w *writer) pair(field protowire.Number, key string, value []byte) {
	pair := w.open(field)
	w.text(1, key)
	w.bytes(2, value)
	w.close(pair)
}
