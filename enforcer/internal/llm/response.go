package llm

// Response reads one response as it passes. It is not safe for concurrent use.
type Response struct {
	req Request
}

// NewResponse starts to read the response to req, given its status and the values of its Content-Type
// and Content-Encoding. The caller must call Close.
func NewResponse(req Request, status int, contentType, encoding string) *Response {
	return &Response{req: req}
}

// Rewrites reports whether the client gets other bytes than the upstream sent. If so, the caller
// removes Content-Length and Content-Encoding from the response, and sends what Feed returns.
func (r *Response) Rewrites() bool { return false }

// Feed reads the next chunk of the body, split at any byte, and returns what the client gets in its
// place: the chunk itself, unless Rewrites. The chunk is neither changed nor kept. Set last when the
// body ends with this chunk, which may be empty.
func (r *Response) Feed(chunk []byte, last bool) []byte { return chunk }

// Close frees the reader, and returns what to settle with. The body need not have ended.
// A second call returns the same.
func (r *Response) Close() Result { return r.req.Unanswered() }
