package llm

import (
	"bytes"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// maxDepth is deeper than any of answerFields, with the arrays on the way.
	maxDepth = 10
	// maxWord is longer than any name, type or count that is read.
	maxWord = 32
)

// scanner picks answerFields out of one JSON value that is written to it in pieces, in fixed memory.
// The libraries' tokenizers pull their input and hold each string whole, and one string of an answer
// may be an image. The scanner does not validate: of broken JSON it keeps what it could read.
type scanner struct {
	facts facts

	// next is the field of the value that comes next, or nil if that value is of no interest.
	next *field
	// stack[:depth] are the open objects and arrays that lead to fields of interest.
	stack [maxDepth]container
	depth int
	// skipped counts the containers that are open inside a value that is not looked into.
	skipped int
	// wantName says that the next string is a field's name.
	wantName bool

	state scanState
	// word[:size] is the current string or literal, if size is at most maxWord.
	word [maxWord]byte
	// size is the bytes of the current string or literal, after escapes are undone.
	size int
	// hex[:digits] are the digits so far of a \u escape.
	hex    [4]byte
	digits int

	// memberStart is the offset of the comma before the current top-level member, or of the byte
	// after the opening brace.
	memberStart int
	// firstMember says that no comma stands before the current top-level member.
	firstMember bool
}

type container struct {
	field  *field
	object bool
}

type scanState uint8

const (
	betweenTokens scanState = iota
	inLiteral
	inString
	inEscape
	inHexEscape
)

// write scans the next piece, which starts at the given offset in its event.
func (s *scanner) write(p []byte, offset int) {
	for i := 0; i < len(p); i++ {
		switch c := p[i]; s.state {
		case inString:
			start := i
			for i < len(p) && p[i] != '"' && p[i] != '\\' {
				i++
			}
			s.extend(p[start:i]...)
			switch {
			case i == len(p):
			case p[i] == '"':
				s.endString()
			default:
				s.state = inEscape
			}
		case inEscape:
			if c == 'u' {
				s.state, s.digits = inHexEscape, 0
			} else {
				s.state = inString
				s.extend('\\') // One byte, which matches no name.
			}
		case inHexEscape:
			s.hex[s.digits] = c
			if s.digits++; s.digits == len(s.hex) {
				s.endHexEscape()
			}
		default:
			s.structure(c, offset+i)
		}
	}
}

// structure scans a byte that is outside strings.
func (s *scanner) structure(c byte, offset int) {
	switch c {
	case ' ', '\t', '\r', '\n', ':':
		s.endLiteral()
	case '"':
		s.state, s.size = inString, 0
	case '{', '[':
		s.endLiteral()
		s.open(c == '{', offset)
	case '}', ']':
		s.endLiteral()
		s.close(offset)
	case ',':
		s.endLiteral()
		if s.skipped == 0 && s.depth > 0 {
			s.endMember(offset, true)
			s.wantName = s.stack[s.depth-1].object
		}
	default:
		if s.state != inLiteral {
			s.state, s.size = inLiteral, 0
		}
		s.extend(c)
	}
}

// role returns the role of the current value. Inside a skipped value it is that value's.
func (s *scanner) role() role {
	if s.next == nil || s.wantName {
		return noRole
	}
	return s.next.role
}

// extend adds to the current string or literal.
func (s *scanner) extend(p ...byte) {
	if s.size < maxWord {
		copy(s.word[s.size:], p)
	}
	s.size += len(p)
	// Text is counted as it passes, so that a string that is cut short counts too.
	if s.state == inString && s.role() == outputText {
		s.facts.textBytes += int64(len(p))
	}
}

// text returns the current string or literal, or nil if it is too long to matter.
func (s *scanner) text() []byte {
	if s.size > maxWord {
		return nil
	}
	return s.word[:s.size]
}

func (s *scanner) endHexEscape() {
	s.state = inString
	code, _ := strconv.ParseUint(string(s.hex[:]), 16, 16)
	var encoded [utf8.UTFMax]byte
	n := utf8.EncodeRune(encoded[:], rune(code))
	if utf16.IsSurrogate(rune(code)) {
		n = utf8.UTFMax / 2
	}
	s.extend(encoded[:n]...)
}

func (s *scanner) endString() {
	s.state = betweenTokens
	if s.wantName {
		s.wantName, s.next = false, s.stack[s.depth-1].field.child(s.text())
		return
	}
	s.facts.addString(s.role(), s.text(), s.size)
}

func (s *scanner) endLiteral() {
	if s.state != inLiteral {
		return
	}
	s.state = betweenTokens
	if role := s.role(); role <= outputCount && s.skipped == 0 && !bytes.Equal(s.text(), []byte("null")) {
		s.facts.addCount(role, s.text())
	}
}

func (s *scanner) open(object bool, offset int) {
	if s.skipped > 0 {
		s.skipped++
		return
	}
	if object {
		s.facts.beginObject(s.role())
	}
	if s.next == nil || len(s.next.children) == 0 || s.depth == maxDepth {
		s.skipped, s.wantName = 1, false
		return
	}
	s.stack[s.depth] = container{s.next, object}
	s.depth++
	s.wantName = object
	if s.depth == 1 {
		s.memberStart, s.firstMember = offset+1, true
	}
}

func (s *scanner) close(offset int) {
	switch {
	case s.skipped > 0:
		s.skipped--
	case s.depth > 0:
		s.endMember(offset, false)
		s.depth--
		closed := s.stack[s.depth]
		s.next, s.wantName = closed.field, false
		if closed.object {
			s.facts.endObject(closed.field.role)
		}
	}
}

// endMember notes where the top-level usage stands, with one of the commas around it. The offset is
// that of the comma or brace after a member.
func (s *scanner) endMember(offset int, comma bool) {
	if s.depth != 1 {
		return
	}
	if s.role() == usageObject {
		s.facts.usageFrom, s.facts.usageTo = s.memberStart, offset
		if s.firstMember && comma {
			s.facts.usageTo++
		}
	}
	s.memberStart, s.firstMember = offset, false
}
