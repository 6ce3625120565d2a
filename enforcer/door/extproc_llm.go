package door

import (
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/llm"
)

// forwardChunk is the largest piece in which a request's body goes back to Envoy, as its protocol advises.
const forwardChunk = 64 << 10

// llmRequest is a request to an LLM API, from its headers until it is passed on.
type llmRequest struct {
	// api is None for a call that uses no tokens.
	api llm.API
	// errorsOf is the API in whose format the call is refused.
	errorsOf llm.API
	encoding string
	// bodiless says that the request ended with its headers.
	bodiless bool
	body     []byte
	// budgeted is what the request holds of the bufferBudget.
	budgeted int
}

func newLLMRequest(header *corev3.HeaderMap) *llmRequest {
	r := &llmRequest{api: llm.APIOf(headerValue(header, ":method"), headerValue(header, ":path")), encoding: headerValue(header, "content-encoding")}
	if r.errorsOf = r.api; r.api == llm.None && headerValue(header, "anthropic-version") != "" {
		r.errorsOf = llm.Messages
	}
	return r
}

// usesNoTokens reports whether a call only lists models or counts tokens.
func usesNoTokens(method, target string) bool {
	if method == http.MethodGet {
		return path.Base(target) == "models" || path.Base(path.Dir(target)) == "models"
	}
	return method == http.MethodPost && (strings.HasSuffix(target, "/messages/count_tokens") || strings.HasSuffix(target, "/responses/input_tokens"))
}

// startLLM refuses what the headers alone rule out, and otherwise waits for the body.
func (c *proxiedCall) startLLM(request *extprocv3.HttpHeaders) error {
	length, _ := strconv.ParseInt(headerValue(request.GetHeaders(), "content-length"), 10, 64)
	switch {
	case !c.duplex() && c.requestMode != filterv3.ProcessingMode_BUFFERED:
		// In the other modes the request would go upstream before it is checked.
		return c.refuseConfig(invalid("request_body_mode", "must be FULL_DUPLEX_STREAMED or BUFFERED for an LLM API"))
	case c.responseMode == filterv3.ProcessingMode_NONE || c.responseMode == filterv3.ProcessingMode_BUFFERED_PARTIAL:
		return c.refuseConfig(invalid("response_body_mode", "must be STREAMED for an LLM API"))
	case c.llm.api == llm.None && !usesNoTokens(c.check.Method, c.check.Path):
		return c.refuseUnread(llm.Refusal{Kind: llm.Invalid, Message: "The gateway cannot meter this method and path."})
	case length > int64(c.reading.MaxRequestBytes):
		return c.refuseTooLarge()
	case request.GetEndOfStream():
		c.llm.bodiless = true
		return c.checkLLM(true)
	case c.duplex():
		// The headers are answered after the check, which keeps the call from the upstream until then.
		return nil
	}
	return c.stream.Send(requestHeadersReply(nil, nil))
}

func (c *proxiedCall) duplex() bool {
	return c.requestMode == filterv3.ProcessingMode_FULL_DUPLEX_STREAMED
}

// collect keeps a chunk of the request's body, and checks the call after the last.
func (c *proxiedCall) collect(chunk *extprocv3.HttpBody) error {
	size := len(c.llm.body) + len(chunk.GetBody())
	if size > c.reading.MaxRequestBytes {
		return c.refuseTooLarge()
	}
	if !c.budget(size) {
		return c.refuseFull()
	}
	c.llm.body = append(c.llm.body, chunk.GetBody()...)
	if c.duplex() && !chunk.GetEndOfStream() {
		return nil
	}
	return c.checkLLM(chunk.GetEndOfStream())
}

// budget sets what the request holds of the bufferBudget, and reports false if there is no room.
func (c *proxiedCall) budget(size int) bool {
	more := size - c.llm.budgeted
	if more != 0 && !c.buffers.add(c.check.Tenant, more) {
		return false
	}
	c.llm.budgeted = size
	c.metrics.bufferedBytes.Add(float64(more))
	return true
}

func (c *proxiedCall) dropBody() {
	if c.llm != nil {
		c.llm.body = nil
		c.budget(0)
	}
}

// checkLLM reads the whole request, checks it, and passes it on if it is allowed. last is false if trailers follow the body.
func (c *proxiedCall) checkLLM(last bool) error {
	defer c.dropBody()
	// A client must not choose a coding that cannot be read, and a decoder would cost memory for each stream.
	mutation := &extprocv3.HeaderMutation{SetHeaders: []*corev3.HeaderValueOption{setHeader("accept-encoding", "identity")}}
	if c.llm.api == llm.None {
		c.meter = &plainMeter{}
	} else {
		request, forward, refusal := c.readLLM()
		if refusal != nil {
			return c.refuseUnread(*refusal)
		}
		if forward != nil {
			c.llm.body, mutation.RemoveHeaders = forward, []string{"content-encoding"}
			if !c.budget(min(len(forward), c.reading.MaxRequestBytes)) {
				return c.refuseFull()
			}
		}
		c.meter, c.check.Usage = &llmMeter{request: request}, request.Estimate.Meters()
		setAttribute(&c.check.Request, llm.ModelAttribute, request.Model)
	}
	metadata, err := c.decideOrRefuse()
	if !c.passing {
		return err
	}
	return c.forward(mutation, metadata, last)
}

func (c *proxiedCall) readLLM() (llm.Request, []byte, *llm.Refusal) {
	if c.llm.encoding != "" {
		c.inflating <- struct{}{}
		defer func() { <-c.inflating }()
	}
	return llm.ReadRequest(c.llm.api, c.llm.encoding, c.llm.body, c.reading)
}

// forward has Envoy send the request upstream.
func (c *proxiedCall) forward(mutation *extprocv3.HeaderMutation, metadata *structpb.Struct, last bool) error {
	body := c.llm.body
	if c.llm.bodiless {
		return c.stream.Send(requestHeadersReply(mutation, metadata))
	}
	mutation.SetHeaders = append(mutation.SetHeaders, setHeader("content-length", strconv.Itoa(len(body))))
	if !c.duplex() {
		reply := &extprocv3.BodyResponse{Response: &extprocv3.CommonResponse{
			HeaderMutation: mutation, BodyMutation: &extprocv3.BodyMutation{Mutation: &extprocv3.BodyMutation_Body{Body: body}},
		}}
		return c.stream.Send(&extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestBody{RequestBody: reply}, DynamicMetadata: metadata})
	}
	err := c.stream.Send(requestHeadersReply(mutation, metadata))
	for more := true; more && err == nil; {
		piece := body[:min(len(body), forwardChunk)]
		body = body[len(piece):]
		more = len(body) > 0
		reply := bodyReply(c.requestMode, &extprocv3.HttpBody{EndOfStream: last && !more}, piece)
		err = c.stream.Send(&extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestBody{RequestBody: reply}})
	}
	return err
}

func (c *proxiedCall) refuseTooLarge() error {
	return c.refuseUnread(llm.Refusal{Kind: llm.TooLarge, Message: fmt.Sprintf("The request is larger than %d bytes.", c.reading.MaxRequestBytes)})
}

func (c *proxiedCall) refuseFull() error {
	return c.refuseBusy("The gateway is receiving too many large requests.")
}

// llmMeter takes a call's usage from the provider's answer.
type llmMeter struct {
	request llm.Request
	// response is nil until the answer begins.
	response *llm.Response
}

func (m *llmMeter) begin(status int, header *corev3.HeaderMap) bool {
	m.response = llm.NewResponse(m.request, status, headerValue(header, "content-type"), headerValue(header, "content-encoding"))
	return m.response.Rewrites()
}

func (m *llmMeter) feed(chunk []byte, last bool) []byte { return m.response.Feed(chunk, last) }

func (m *llmMeter) trailers(*corev3.HeaderMap) {}

func (m *llmMeter) outcome() enforcer.Outcome {
	result := m.request.Unanswered()
	if m.response != nil {
		result = m.response.Close()
	}
	if result.Failed {
		return enforcer.Outcome{Failed: true}
	}
	return enforcer.Outcome{Usage: result.Usage.Meters(), Estimated: result.Estimated}
}
