package llm

// The values of Options' zero fields.
const (
	DefaultMaxRequestBytes = 32 << 20
	DefaultOutputTokens    = 4096
)

// Options are the operator's settings for reading requests.
type Options struct {
	// MaxRequestBytes is the size of the largest body that is read, before and after decompression.
	MaxRequestBytes int
	// OutputTokens is the output that is reserved for a request that states no limit.
	OutputTokens int64
}

// Request is what metering needs of a request. It holds none of the prompt.
type Request struct {
	API   API
	Model string
	// Stream says that the client asked for server-sent events.
	Stream bool
	// Estimate is what to reserve.
	Estimate Usage
	// AskedForUsage says that the body was changed to ask for usage that the client did not ask for.
	AskedForUsage bool
}

// ReadRequest reads a whole request body, whose Content-Encoding is encoding.
//
// If forward is not nil, the upstream must get it in place of the body, with its Content-Length and
// no Content-Encoding. A request that cannot be metered is refused.
func ReadRequest(api API, encoding string, body []byte, opts Options) (req Request, forward []byte, refusal *Refusal) {
	return Request{API: api}, nil, &Refusal{Kind: Invalid, Message: "The request cannot be read."}
}

// Unanswered returns the result of a call whose client left after the request was sent upstream and
// before the response began: the estimate of its input.
func (r Request) Unanswered() Result {
	return Result{Usage: Usage{Input: r.Estimate.Input}, Estimated: true}
}
