package llm

import "strings"

// undecodableEvent ends a rewritten stream whose compression is broken. The client gets it
// decompressed, and would otherwise take what it has for the whole answer.
const undecodableEvent = `data: {"error":{"message":"The upstream's answer cannot be decompressed.","type":"server_error","param":null,"code":null}}` + "\n\n"

// Response reads one response as it passes. Its memory does not grow with the body's length. It is not
// safe for concurrent use.
type Response struct {
	req Request
	// failed says that the status is not a success.
	failed bool
	// streamed says that the body is server-sent events. A plain body is read as the data of one event.
	streamed bool
	events   eventStream
	// decompression is nil if the body is not compressed.
	decompression *decompression
	// unreadable says that the body's compression is unknown or broken.
	unreadable bool
	// ended says that nothing more is read.
	ended bool
}

// NewResponse starts to read the response to req, given its status and the values of its Content-Type
// and Content-Encoding. The caller must call Close.
func NewResponse(req Request, status int, contentType, encoding string) *Response {
	open, known := decompressorFor(encoding)
	r := &Response{req: req, failed: status/100 != 2, unreadable: !known}
	if r.ended = r.failed || r.unreadable; r.ended {
		return r
	}
	contentType = strings.ToLower(contentType)
	r.streamed = strings.Contains(contentType, "text/event-stream") || req.Stream && !strings.Contains(contentType, "json")
	root := answerFields[req.API]
	r.events = eventStream{root: root, scanner: scanner{next: root}, hideUsage: r.streamed && req.AskedForUsage}
	if open != nil {
		r.decompression = decompress(open, r.read)
	}
	return r
}

// Rewrites reports whether the client gets other bytes than the upstream sent. If so, the caller
// removes Content-Length and Content-Encoding from the response, and sends what Feed returns.
func (r *Response) Rewrites() bool { return r.events.hideUsage }

// Feed reads the next chunk of the body, split at any byte, and returns what the client gets in its
// place: the chunk itself, unless Rewrites. The chunk is neither changed nor kept. Set last when the
// body ends with this chunk, which may be empty.
func (r *Response) Feed(chunk []byte, last bool) []byte {
	if r.Rewrites() {
		r.events.out = make([]byte, 0, len(r.events.held)+len(chunk))
	}
	if !r.ended {
		r.feed(chunk, last)
	}
	if r.Rewrites() {
		chunk, r.events.out = r.events.out, nil
	}
	return chunk
}

func (r *Response) feed(chunk []byte, last bool) {
	if d := r.decompression; d == nil {
		r.read(chunk)
	} else {
		d.write(chunk)
		if last {
			d.stop()
		}
		r.unreadable = d.err != nil
	}
	if r.unreadable {
		r.events.held = nil
		if r.events.size > maxHeldEvent || r.events.line == inComment {
			r.events.pass([]byte("\n\n"))
		}
		r.events.pass([]byte(undecodableEvent))
	}
	if last || r.unreadable {
		r.end()
	}
}

// read takes the next bytes of the body, decompressed.
func (r *Response) read(p []byte) {
	if r.streamed {
		r.events.write(p)
	} else {
		r.events.scanner.write(p, 0)
	}
}

func (r *Response) end() {
	if r.decompression != nil {
		r.decompression.stop()
	}
	if !r.streamed {
		// A plain body's usage is final, whatever it says of its choices.
		r.events.scanner.facts.finished = true
	}
	r.events.endEvent()
	r.ended, r.decompression = true, nil
}

// Close frees the reader, and returns what to settle with. The body need not have ended.
// A second call returns the same.
func (r *Response) Close() Result {
	if !r.ended {
		r.end()
	}
	if r.failed {
		return Result{Failed: true}
	}
	return r.events.tally.result(r.req, r.unreadable)
}
