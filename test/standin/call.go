package standin

import (
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// Script says how to answer one call. A caller sends it as JSON in the header Stand-In, as in
// {"Output": 100, "Fault": "stall", "After": 3}.
type Script struct {
	// Output is the answer's length in tokens, whatever the request allows.
	Output int64 `json:",omitempty"`
	// Cached and CacheWrite are how many of the prompt's tokens were read from a cache, and written to it.
	Cached, CacheWrite int64 `json:",omitempty"`
	// Pace is the time between two tokens.
	Pace time.Duration `json:",omitempty"`
	// Clock makes each token "@" and the time at which it is written, in nanoseconds since 1970.
	Clock bool `json:",omitempty"`
	// Encoding is gzip or deflate, whatever the caller accepts. Without it, a plain answer is gzipped if the caller accepts that.
	Encoding string `json:",omitempty"`
	// Piece is the most bytes to send at once, so that events are split.
	Piece int `json:",omitempty"`
	// NoUsage leaves the counts out of the answer.
	NoUsage bool `json:",omitempty"`
	// Status answers with this error status, and nothing else.
	Status int `json:",omitempty"`
	// Fault happens once After tokens have been written.
	Fault Fault `json:",omitempty"`
	After int64 `json:",omitempty"`
}

// Header is the value of the header Stand-In that asks for s.
func (s Script) Header() string { return string(marshal(s)) }

// Fault is something that happens in the course of an answer.
type Fault string

const (
	// Stall waits for Release, or for the caller to leave.
	Stall Fault = "stall"
	// Cut closes the connection.
	Cut Fault = "cut"
	// ErrorEvent ends a stream with the provider's error event.
	ErrorEvent Fault = "error"
)

// Token is the text of every token, unless the script has Clock.
const Token = " the"

type compressor interface {
	io.WriteCloser
	Flush() error
}

var compressors = map[string]func(io.Writer) compressor{
	"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
}

type object = map[string]any

func marshal(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // Only this package's own values come here.
	}
	return text
}

// call is one request and its answer. It ignores write errors: a caller that has left shows in done.
type call struct {
	request
	server    *Server
	script    Script
	anthropic bool
	// length is how many tokens the whole answer has.
	length int64
	// usage is what has been served so far.
	usage Usage

	w http.ResponseWriter
	// body takes the answer before it is compressed.
	body io.Writer
	done <-chan struct{}
}

// pieces sends what is written to it at once, in pieces of at most size bytes if that is not 0.
type pieces struct {
	w    http.ResponseWriter
	size int
}

func (p pieces) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := len(rest)
		if p.size > 0 {
			n = min(n, p.size)
		}
		if _, err := p.w.Write(rest[:n]); err != nil {
			return 0, err
		}
		_ = http.NewResponseController(p.w).Flush()
		rest = rest[n:]
	}
	return len(data), nil
}

// begin sets the headers of a successful answer, and returns what ends it.
func (c *call) begin(contentType string) (end func()) {
	c.w.Header().Set("Content-Type", contentType)
	c.body = pieces{c.w, c.script.Piece}
	if c.script.Encoding == "" {
		return func() {}
	}
	c.w.Header().Set("Content-Encoding", c.script.Encoding)
	packer := compressors[c.script.Encoding](c.body)
	c.body = packer
	return func() { _ = packer.Close() }
}

// plain sends an answer that is one object.
func (c *call) plain(answer object) {
	defer c.begin("application/json")()
	_, _ = c.body.Write(marshal(answer))
}

// stream sends an answer that is the events that write sends.
func (c *call) stream(write func()) {
	end := c.begin("text/event-stream; charset=utf-8")
	write()
	end() // Not deferred: a cut stream must not get its end.
}

// event sends a server-sent event, which has no name if name is empty.
func (c *call) event(name string, data []byte) {
	if name != "" {
		name = "event: " + name + "\n"
	}
	_, _ = fmt.Fprintf(c.body, "%sdata: %s\n\n", name, data)
	if packer, ok := c.body.(compressor); ok {
		_ = packer.Flush()
	}
}

// withUsage adds usage to an object, unless the script omits it.
func (c *call) withUsage(to, usage object) object {
	if !c.script.NoUsage {
		to["usage"] = usage
	}
	return to
}

// generate gives emit each token, and returns them all. It returns false if the answer must end in an error event.
func (c *call) generate(emit func(token string)) (text string, ok bool) {
	var all strings.Builder
	began := time.Now()
	for c.usage.Output < c.length {
		if c.usage.Output == c.script.After {
			switch c.script.Fault {
			case Stall:
				c.stall()
			case Cut:
				panic(http.ErrAbortHandler)
			case ErrorEvent:
				if c.usage.Output == 0 {
					c.usage = Usage{}
				}
				return all.String(), false
			}
		}
		// A late token does not delay the next, or one pause would put all streams in step for good.
		time.Sleep(time.Until(began.Add(time.Duration(c.usage.Output) * c.script.Pace)))
		select {
		case <-c.done:
			panic(http.ErrAbortHandler)
		default:
		}
		token := Token
		if c.script.Clock {
			token = fmt.Sprint("@", time.Now().UnixNano())
		}
		emit(token)
		all.WriteString(token)
		c.usage.Output++
	}
	return all.String(), true
}

// whole sends the plain answer that wrap makes of the whole text.
func (c *call) whole(wrap func(text string) object) {
	if text, ok := c.generate(func(string) {}); ok {
		c.plain(wrap(text))
		return
	}
	c.usage = Usage{}
	c.fail(http.StatusInternalServerError, "the stand-in was asked to fail")
}

func (c *call) stall() {
	var released chan struct{}
	c.server.update(c.Model, func(t *Tally) {
		if t.Stalled++; c.server.released == nil {
			c.server.released = make(chan struct{})
		}
		released = c.server.released
	})
	select {
	case <-released:
	case <-c.done:
	}
	c.server.update(c.Model, func(t *Tally) { t.Stalled-- })
}

func (c *call) fail(status int, message string) {
	problem := openAIError(status, message)
	if c.anthropic {
		problem = anthropicError(status, message)
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_, _ = c.w.Write(marshal(problem))
}
