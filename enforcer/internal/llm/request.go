package llm

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"quotaledger/internal/defaults"
)

// Bounds on a request's fields, far above any provider's, under which no estimate overflows.
const (
	maxModelBytes  = 256
	maxOutputLimit = 10_000_000_000
	maxChoices     = 10_000
)

// Options are the operator's settings for reading requests. A field that is 0 takes its default.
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
	body, refusal = decodeRequest(encoding, body, cmp.Or(opts.MaxRequestBytes, defaults.ExtProcMaxRequestBytes))
	if refusal != nil {
		return Request{}, nil, refusal
	}
	p := requestParser{api: api, body: body, dec: newDecoder(body), choices: 1, limit: -1}
	if refusal = p.parse(); refusal != nil {
		return Request{}, nil, refusal
	}

	req = Request{API: api, Model: p.model, Stream: p.stream, Estimate: Usage{Input: max(p.prompt.tokens(), 1)}}
	// To Anthropic a limit of 0 means no output. To some servers of OpenAI's APIs it means no limit.
	if p.limit < 0 || p.limit == 0 && api != Messages {
		p.limit = min(cmp.Or(opts.OutputTokens, defaults.ExtProcOutputTokens), maxOutputLimit)
	}
	if api != Embeddings {
		req.Estimate.Output = p.limit * p.choices
	}
	if api == ChatCompletions && p.stream && !p.includesUsage {
		req.AskedForUsage = true
		forward = slices.Concat(body[:p.ask.from], []byte(p.ask.text), body[p.ask.to:])
	}
	return req, forward, nil
}

// Unanswered returns the result of a call whose client left after the request was sent upstream and
// before the response began: the estimate of its input.
func (r Request) Unanswered() Result {
	return Result{Usage: Usage{Input: r.Estimate.Input}, Estimated: true}
}

// decodeRequest undoes the body's compression, and holds it to the size limit.
func decodeRequest(encoding string, body []byte, limit int) ([]byte, *Refusal) {
	open, known := decompressorFor(encoding)
	if !known {
		return nil, &Refusal{Kind: Invalid, Message: "The request's Content-Encoding must be gzip, deflate, br, zstd or none."}
	}
	if open != nil && len(body) <= limit {
		r, err := open(bufio.NewReader(bytes.NewReader(body)))
		if err == nil {
			body, err = io.ReadAll(io.LimitReader(r, int64(limit)+1))
		}
		if err != nil {
			return nil, &Refusal{Kind: Invalid, Message: "The request's body is not compressed as its Content-Encoding says."}
		}
	}
	if len(body) > limit {
		return nil, &Refusal{Kind: TooLarge, Message: fmt.Sprintf("The request's body is larger than %d bytes.", limit)}
	}
	return body, nil
}

// meteredFields are the top-level fields that decide how each API's call is metered.
var meteredFields = [...][]string{
	None:            {"model"},
	ChatCompletions: {"model", "stream", "stream_options", "n", "max_tokens", "max_completion_tokens"},
	Responses:       {"model", "stream", "background", "max_output_tokens"},
	Embeddings:      {"model"},
	Messages:        {"model", "stream", "fallbacks", "max_tokens"},
}

// edit replaces the bytes in [from, to) with text.
type edit struct {
	from, to int
	text     string
}

// requestParser reads a request's body in one pass.
type requestParser struct {
	api  API
	body []byte
	dec  *jsontext.Decoder

	model   string
	stream  bool
	choices int64
	// limit is the largest output limit that the request states, or -1.
	limit  int64
	prompt promptSize
	// includesUsage says that the client asked for a chat stream's usage.
	includesUsage bool
	// ask is the edit that would ask for it.
	ask edit
}

// newDecoder is lenient about what only the upstream reads. members is strict about the rest.
func newDecoder(body []byte) *jsontext.Decoder {
	// A Decoder reads a bytes.Buffer in place.
	return jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

func (p *requestParser) offset() int { return int(p.dec.InputOffset()) }

// malformed leaves out the decoder's own error, which quotes the body.
func (p *requestParser) malformed() *Refusal {
	return &Refusal{Kind: Invalid, Message: fmt.Sprintf("The request's body must be one JSON object. It cannot be read after byte %d.", p.offset())}
}

func (p *requestParser) parse() *Refusal {
	if refusal := p.members(meteredFields[p.api], p.field); refusal != nil {
		return refusal
	}
	end := p.offset()
	if len(bytes.TrimLeft(p.body[end:], " \t\r\n")) > 0 {
		return p.malformed()
	}
	if p.model == "" {
		return invalid("model", "is required")
	}
	if p.ask.text == "" {
		p.ask = edit{end - 1, end - 1, `,"stream_options":{"include_usage":true}`}
	}
	return nil
}

// members reads an object. It calls read at the value of each of the named fields, and counts the
// other values as prompt. A named field that is repeated or spelled another way is refused: servers
// differ on which one they would take, so a call could be priced as one model and run as another.
func (p *requestParser) members(names []string, read func(name string) *Refusal) *Refusal {
	if token, err := p.dec.ReadToken(); err != nil || token.Kind() != '{' {
		return p.malformed()
	}
	seen := make([]bool, len(names))
	for {
		token, err := p.dec.ReadToken()
		if err != nil {
			return p.malformed()
		}
		if token.Kind() == '}' {
			return nil
		}
		name := token.String()
		switch i := slices.IndexFunc(names, func(n string) bool { return alike(n, name) }); {
		case i < 0:
			if p.prompt.addField(p.dec, name) != nil {
				return p.malformed()
			}
		case name != names[i]:
			return invalid(names[i], "must be spelled exactly so")
		case seen[i]:
			return invalid(name, "is given more than once")
		default:
			seen[i] = true
			if refusal := read(name); refusal != nil {
				return refusal
			}
		}
	}
}

// alike reports whether a lenient server could take name for the field.
func alike(field, name string) bool {
	name, _, _ = strings.Cut(name, "\x00")
	for _, r := range name {
		if r == '_' || r == '-' {
			continue
		}
		field = strings.TrimPrefix(field, "_")
		// The way through upper case folds the likes of the long s too.
		if field == "" || rune(field[0]) != unicode.ToLower(unicode.ToUpper(r)) {
			return false
		}
		field = field[1:]
	}
	return field == ""
}

// field reads the value of one of meteredFields. A null is the same as no field.
func (p *requestParser) field(name string) (refusal *Refusal) {
	if name == "stream_options" && p.dec.PeekKind() == '{' {
		return p.streamOptions()
	}
	value, err := p.dec.ReadValue()
	if err != nil {
		return p.malformed()
	}
	if value.Kind() == 'n' {
		if name == "stream_options" {
			p.ask = edit{p.offset() - len(value), p.offset(), `{"include_usage":true}`}
		}
		return nil
	}
	switch name {
	case "model":
		p.model, refusal = modelName(value)
	case "stream":
		p.stream, refusal = boolean(name, value)
	case "stream_options":
		return invalid(name, "must be an object")
	case "background":
		if value.Kind() != 'f' {
			return invalid(name, "must be false, because a background response cannot be metered")
		}
	case "fallbacks":
		if value.Kind() != '[' || len(bytes.TrimSpace(value[1:])) > 1 {
			return invalid(name, "must be empty, because a call is priced by its one model")
		}
	case "n":
		p.choices, refusal = wholeNumber(name, value, 1, maxChoices)
	default:
		var limit int64
		limit, refusal = wholeNumber(name, value, 0, maxOutputLimit)
		p.limit = max(p.limit, limit)
	}
	return refusal
}

func (p *requestParser) streamOptions() *Refusal {
	refusal := p.members([]string{"include_usage"}, func(name string) (refusal *Refusal) {
		value, err := p.dec.ReadValue()
		if err != nil {
			return p.malformed()
		}
		p.ask = edit{p.offset() - len(value), p.offset(), "true"}
		if value.Kind() != 'n' {
			p.includesUsage, refusal = boolean(name, value)
		}
		return refusal
	})
	if refusal == nil && p.ask.text == "" {
		brace := p.offset() - 1
		p.ask = edit{brace, brace, `,"include_usage":true`}
		if bytes.HasSuffix(bytes.TrimSpace(p.body[:brace]), []byte("{")) {
			p.ask.text = p.ask.text[1:]
		}
	}
	return refusal
}

// modelName refuses what a server might trim or repair into the name of a model with another price.
func modelName(value jsontext.Value) (string, *Refusal) {
	text, err := jsontext.AppendUnquote(nil, value)
	name := string(text)
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) }
	if err != nil || len(name) > maxModelBytes || name != strings.TrimSpace(name) || strings.ContainsFunc(name, unprintable) {
		return "", invalid("model", fmt.Sprintf("must be a printable string of at most %d bytes, with no space around it", maxModelBytes))
	}
	return name, nil
}

// boolean refuses "true" and 1, which some servers take for true.
func boolean(name string, value jsontext.Value) (bool, *Refusal) {
	if kind := value.Kind(); kind == 't' || kind == 'f' {
		return kind == 't', nil
	}
	return false, invalid(name, "must be true or false")
}

func wholeNumber(name string, value jsontext.Value, least, most int64) (int64, *Refusal) {
	n, ok := parseWhole(value, most)
	if !ok || n < least {
		return 0, invalid(name, fmt.Sprintf("must be a whole number from %d to %d", least, most))
	}
	return n, nil
}

// parseWhole reads a JSON number from 0 to most, however it is written: 100, 100.0 or 1e2.
func parseWhole(number []byte, most int64) (int64, bool) {
	f, err := strconv.ParseFloat(string(number), 64)
	if err != nil || f < 0 || f > float64(most) || f != math.Trunc(f) {
		return 0, false
	}
	return int64(f), true
}
