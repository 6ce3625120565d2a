package llm

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// bytesPerToken is the rule of thumb for English text.
	bytesPerToken = 4
	// mediaTokens is the estimate for one image, recording or file, whose bytes say little about its tokens.
	mediaTokens = 1600
)

func tokensIn(textBytes int64) int64 { return (textBytes + bytesPerToken - 1) / bytesPerToken }

// promptSize adds up the input of a request. The names of nested fields count as text: that stands in
// for the tokens that frame each message, and a tool's schema does reach the model with its names.
type promptSize struct {
	textBytes int64
	// otherTokens counts media, and one for each number, since a prompt may be a list of token ids.
	otherTokens int64
	// scratch holds a string while its escapes are undone.
	scratch []byte
}

func (s *promptSize) tokens() int64 { return tokensIn(s.textBytes) + s.otherTokens }

// position is what a value's place in the request says about it.
type position uint8

const (
	// inSettings is outside the conversation, as in a tool's schema, where every string is text.
	inSettings position = iota
	inConversation
	// atSource is the object that describes an image, a recording or a file.
	atSource
	// atReference is a string that holds or names media.
	atReference
	// atData is a source's data, which is base64 for media and plain for a text document.
	atData
)

// child returns the position of an object's field.
func (p position) child(name []byte) position {
	if p == inSettings {
		return inSettings
	}
	switch string(name) {
	case "source", "input_audio":
		return atSource
	case "image_url", "file_url", "file_id", "file_data":
		return atReference
	case "url":
		if p == atSource || p == atReference {
			return atReference
		}
	case "data":
		if p == atSource {
			return atData
		}
	}
	return inConversation
}

// addField reads the value of a top-level field.
func (s *promptSize) addField(dec *jsontext.Decoder, name string) error {
	if name == "messages" || name == "input" {
		return s.add(dec, inConversation)
	}
	return s.add(dec, inSettings)
}

// add reads one value. The decoder bounds how deep it nests.
func (s *promptSize) add(dec *jsontext.Decoder, at position) error {
	if dec.PeekKind() == '"' {
		text, err := s.readString(dec)
		if at == atReference && !bytes.Contains(text, []byte(" ")) || at == atData && isBase64(text) {
			s.otherTokens += mediaTokens
		} else {
			s.textBytes += int64(len(text))
		}
		return err
	}
	token, err := dec.ReadToken()
	if err != nil {
		return err
	}
	kind := token.Kind()
	if kind == '0' {
		s.otherTokens++
	}
	if kind != '{' && kind != '[' {
		return nil
	}
	for next := dec.PeekKind(); next != '}' && next != ']'; next = dec.PeekKind() {
		inner := at
		if kind == '{' {
			name, err := s.readString(dec)
			if err != nil {
				return err
			}
			s.textBytes += int64(len(name))
			inner = at.child(name)
		}
		if err := s.add(dec, inner); err != nil {
			return err
		}
	}
	_, err = dec.ReadToken()
	return err
}

// readString returns the text of the next string, valid until the next read.
func (s *promptSize) readString(dec *jsontext.Decoder) ([]byte, error) {
	value, err := dec.ReadValue()
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1], nil
	}
	// The only error left is invalid UTF-8, which is replaced and still counted.
	s.scratch, _ = jsontext.AppendUnquote(s.scratch[:0], value)
	return s.scratch, nil
}

func isBase64(text []byte) bool {
	for _, c := range text {
		if !base64Alphabet[c] {
			return false
		}
	}
	return true
}

var base64Alphabet = func() (is [256]bool) {
	for _, c := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=\r\n" {
		is[c] = true
	}
	return is
}()
