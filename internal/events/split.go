package events

import (
	"bytes"
	"encoding/json"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// object is a JSON object whose values are not decoded yet.
type object map[string]json.RawMessage

// splitter takes JSON apart one level at a time. It gives what json.Unmarshal would for an object or a list of
// raw values, several times as fast, and the values share the input's bytes.
type splitter struct {
	input   bytes.Buffer
	decoder jsontext.Decoder
}

var (
	splitters = sync.Pool{New: func() any { return new(splitter) }}
	// An event's own fields are checked one by one, so that a fault names its field.
	lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

// split visits the members of an object or the elements of a list, whichever opens with the given character.
// It reports whether the text is that and nothing else.
func split(text []byte, opening jsontext.Kind, visit func(name string, value json.RawMessage)) bool {
	s := splitters.Get().(*splitter)
	defer splitters.Put(s)
	s.input = *bytes.NewBuffer(text)
	d := &s.decoder
	d.Reset(&s.input, lenient...)
	if first, err := d.ReadToken(); err != nil || first.Kind() != opening {
		return false
	}
	for d.PeekKind() != '}' && d.PeekKind() != ']' {
		var name string
		if opening == '{' {
			token, err := d.ReadToken()
			if err != nil {
				return false
			}
			name = token.String()
		}
		value, err := d.ReadValue()
		if err != nil {
			return false
		}
		end := int(d.InputOffset())
		visit(name, text[end-len(value):end:end])
	}
	_, err := d.ReadToken()
	return err == nil && len(bytes.TrimLeft(text[d.InputOffset():], " \t\r\n")) == 0
}

// objectOf returns nil unless the text is an object. Of two members with one name, the last counts.
func objectOf(text []byte) object {
	fields := object{}
	if !split(text, '{', func(name string, value json.RawMessage) { fields[name] = value }) {
		return nil
	}
	return fields
}

// listOf returns nil unless the text is a list.
func listOf(text []byte) []json.RawMessage {
	elements := []json.RawMessage{}
	if !split(text, '[', func(_ string, value json.RawMessage) { elements = append(elements, value) }) {
		return nil
	}
	return elements
}
