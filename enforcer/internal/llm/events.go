package llm

import "bytes"

const (
	// maxHeldEvent is the largest event that usage is taken out of. A larger one passes unchanged.
	maxHeldEvent = 32 << 10
	// maxIdleBuffer is the most memory that a stream keeps between events.
	maxIdleBuffer = 2 << 10

	byteOrderMark = "\xef\xbb\xbf"
)

// eventStream reads server-sent events in fixed memory. Each event's data goes through the scanner and
// into the tally.
//
// If hideUsage is set, it also writes the stream to out without its usage. For that it holds the part
// of an event that has arrived, which no client can act on before the rest.
type eventStream struct {
	root    *field
	scanner scanner
	tally   tally

	line lineState
	// head[:headSize] is the start of a line: all of it up to the colon, or all of an event's name.
	head     [len("event: error") + 1]byte
	headSize int
	// markRead is how many bytes of a byte order mark have been passed, or all once the stream is under way.
	markRead int
	// afterCR says that the last line ended with a CR, so that a LF now belongs to it.
	afterCR bool
	// size is the bytes of the current event so far.
	size int

	hideUsage bool
	// held is the current event, while its size is at most maxHeldEvent.
	held []byte
	// dropped says that the last line was the end of an event that the client does not get.
	dropped bool
	out     []byte
}

type lineState uint8

const (
	inFieldName lineState = iota
	inData
	inEventName
	// inComment is a comment between events.
	inComment
	inOtherField
)

func (e *eventStream) write(p []byte) {
	for len(p) > 0 && e.markRead < len(byteOrderMark) {
		if p[0] != byteOrderMark[e.markRead] {
			e.markRead = len(byteOrderMark)
			break
		}
		e.markRead++
		e.pass(p[:1])
		p = p[1:]
	}
	for len(p) > 0 {
		n := 1
		switch c := p[0]; {
		case c == '\n' && e.afterCR && e.size > 0:
			e.hold(p[:1])
		case c == '\n' && e.afterCR:
			if !e.dropped {
				e.pass(p[:1])
			}
		case c == '\n' || c == '\r':
			e.endLine(p[:1])
		case e.line == inFieldName || e.line == inEventName:
			e.readHead(p[:1])
		default:
			n = lineLength(p)
			e.readValue(p[:n])
		}
		e.afterCR = p[0] == '\r'
		p = p[n:]
	}
}

// lineLength returns the number of bytes before the first CR or LF, or as many as it looked at.
func lineLength(p []byte) int {
	// Without a bound, lines that end in CR would each search the rest of the chunk for a LF.
	p = p[:min(len(p), 1024)]
	if i := bytes.IndexByte(p, '\n'); i >= 0 {
		p = p[:i]
	}
	if i := bytes.IndexByte(p, '\r'); i >= 0 {
		p = p[:i]
	}
	return len(p)
}

// readHead reads one byte at the start of a line.
func (e *eventStream) readHead(b []byte) {
	if b[0] == ':' && e.size == 0 {
		e.line = inComment
		e.pass(b)
		return
	}
	e.hold(b)
	e.head[e.headSize] = b[0]
	e.headSize++
	switch head := e.head[:e.headSize]; {
	case string(head) == "data:":
		e.line = inData
	case string(head) == "event:":
		e.line = inEventName
	case e.headSize == len(e.head):
		e.line = inOtherField
	}
}

func (e *eventStream) readValue(p []byte) {
	if e.line == inComment {
		e.pass(p) // It may be what keeps the connection alive.
		return
	}
	if e.line == inData {
		e.scanner.write(p, e.size)
	}
	e.hold(p)
}

func (e *eventStream) endLine(end []byte) {
	head := e.head[:e.headSize]
	e.dropped = false
	e.readValue(end)
	switch {
	case e.line == inFieldName && len(head) == 0:
		e.endEvent()
	case string(head) == "event: error" || string(head) == "event:error":
		e.scanner.facts.hasError = true
	}
	e.line, e.headSize = inFieldName, 0
}

// endEvent counts the current event, whole or not, and lets the client have it.
func (e *eventStream) endEvent() {
	f := &e.scanner.facts
	e.tally.add(f)
	switch {
	case len(e.held) == 0:
	case f.hasUsage && !f.hasChoice && !f.hasError:
		e.dropped = true
	default:
		e.pass(e.held[:f.usageFrom])
		e.pass(e.held[f.usageTo:])
	}
	e.scanner, e.size, e.held = scanner{next: e.root}, 0, e.held[:0]
	if cap(e.held) > maxIdleBuffer {
		e.held = nil
	}
}

// hold adds to the current event.
func (e *eventStream) hold(p []byte) {
	e.size += len(p)
	switch {
	case !e.hideUsage:
	case e.size <= maxHeldEvent:
		e.held = append(e.held, p...)
	default:
		e.pass(e.held)
		e.pass(p)
		e.held = nil
	}
}

// pass lets the client have bytes at once.
func (e *eventStream) pass(p []byte) {
	if e.hideUsage {
		e.out = append(e.out, p...)
	}
}
