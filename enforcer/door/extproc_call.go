package door

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/llm"
	"quotaledger/internal/problem"
	"quotaledger/policy"
)

// settleWait bounds one attempt to settle. The end of the answer waits for the first attempt.
const settleWait = 2 * time.Second

// proxiedCall is one HTTP call that passes through Envoy. Only its stream's goroutine uses it.
type proxiedCall struct {
	*extProc
	stream extprocv3.ExternalProcessor_ProcessServer
	// oneTooMany says that MaxCalls were open already.
	oneTooMany bool
	// waited is how long the stream waited for a processor before it was served.
	waited time.Duration
	// requestMode and responseMode are how Envoy sends the bodies.
	requestMode, responseMode filterv3.ProcessingMode_BodySendMode

	check enforcer.Check
	// llm is set for a call to an LLM API, which is checked only once its body is whole.
	llm *llmRequest
	// meter is set once the request has been read.
	meter usageMeter
	// passing says that the call was allowed, or that Envoy answered it before its check.
	passing bool
	// refused says that the door has answered the call, which ends the stream.
	refused    bool
	decisionID string
	// ticket is empty if there is nothing to settle, or no longer.
	ticket string
	// stopRenewing ends the renewal of the ticket's slots.
	stopRenewing func()
	// limitHeaders tell the client of the decision. They wait here for the response.
	limitHeaders []*corev3.HeaderValueOption

	// responding is true from the response's headers on, and finished once its body is whole.
	responding, finished bool
	// unsent is what remains of the response's Content-Length, and is negative if there is none.
	unsent int64
}

// handle answers one of Envoy's messages.
func (c *proxiedCall) handle(message *extprocv3.ProcessingRequest) error {
	if message.GetObservabilityMode() {
		return c.counts.failed(invalid("observability_mode", "must be off, because Envoy would ignore every refusal"))
	}
	switch {
	case c.passing:
		return c.pass(message)
	case c.llm == nil && message.GetRequestHeaders() != nil:
		return c.start(message.GetRequestHeaders(), message.GetProtocolConfig())
	case c.llm != nil && message.GetRequestBody() != nil:
		return c.collect(message.GetRequestBody())
	case c.llm != nil && message.GetRequestTrailers() != nil:
		if err := c.checkLLM(false); err != nil || !c.passing {
			return err
		}
		return c.pass(message)
	case message.GetResponseHeaders() != nil:
		// Envoy has answered by itself, as for a bad key or a slow upload. Nothing went upstream.
		c.dropBody()
		c.passing, c.meter = true, &plainMeter{}
		return c.pass(message)
	}
	return c.refuseConfig(invalid("processing_mode", "must send a request's headers, and an LLM request's body"))
}

// start reads a request's headers. A call that is not to an LLM API is checked at once.
func (c *proxiedCall) start(request *extprocv3.HttpHeaders, protocol *extprocv3.ProtocolConfiguration) error {
	// An older Envoy does not state its modes, so two that every version has are assumed.
	c.requestMode, c.responseMode = filterv3.ProcessingMode_BUFFERED, filterv3.ProcessingMode_STREAMED
	if protocol != nil {
		c.requestMode, c.responseMode = protocol.GetRequestBodyMode(), protocol.GetResponseBodyMode()
	}
	header, config := request.GetHeaders(), gatewayConfig(c.stream.Context())
	isLLM := config.Get(usageKey) == "llm"
	if isLLM {
		c.llm = newLLMRequest(header)
	}
	if err := readForwarded(config, &c.check); err != nil {
		return c.refuseConfig(err)
	}
	c.check.Reserve, c.check.NeverSettles = true, false
	c.check.Method = headerValue(header, ":method")
	c.check.Path, _, _ = strings.Cut(headerValue(header, ":path"), "?")
	switch {
	case c.oneTooMany:
		return c.refuseBusy("The gateway has too many calls open.")
	case isLLM:
		return c.startLLM(request)
	}

	meter, err := newPlainMeter(config.Get(usageKey), config.Get(estimateKey))
	if err == nil && len(meter.byBytes) > 0 && c.responseMode == filterv3.ProcessingMode_NONE {
		err = invalid("response_body_mode", "must be STREAMED to count bytes")
	}
	if err != nil {
		return c.refuseConfig(err)
	}
	c.meter, c.check.Usage = meter, meter.estimate
	metadata, err := c.decideOrRefuse()
	if !c.passing {
		return err
	}
	return c.stream.Send(requestHeadersReply(nil, metadata))
}

// decideOrRefuse checks the call. If it is allowed, the result is the dynamic metadata for Envoy's log.
// Otherwise the refusal has been sent, and the error is that of sending it.
func (c *proxiedCall) decideOrRefuse() (*structpb.Struct, error) {
	start := time.Now()
	permit, admitted := c.admission.acquire(c.stream.Context(), 1, start)
	var answer enforcer.Answer
	var err error
	// The time that the client took to send its request is no sign of overload, so the stream's arrival is not used.
	if c.shedder.lateness(context.Background(), start.Add(-c.waited), admitted).sheds(&c.check.Options) {
		shed(&answer, 0)
	} else {
		err = c.decide(c.stream.Context(), &c.check, &answer)
	}
	c.admission.release(permit)
	if err == nil && answer.Allowed && answer.Ticket != "" {
		c.stopRenewing, err = c.enforcer.KeepSlots(answer.Ticket)
	}
	if err != nil {
		_ = c.counts.failed(err)
		return nil, c.refuse(llm.Refusal{Kind: llm.Invalid, Message: err.Error()}, problem.Plain(http.StatusBadRequest, err.Error()), nil)
	}
	c.counts.decided(&c.check.Request, &answer)
	c.counts.took(start)

	c.decisionID, c.limitHeaders = decisionID(&answer), headersOf(&answer, c.options.LegacyHeaders)
	if !answer.Allowed {
		return nil, c.refuse(llmDenial(&answer, c.check.Usage), denial(&answer), &answer)
	}
	c.passing, c.ticket = true, answer.Ticket
	return metadataOf(&answer), nil
}

// pass answers a message of a call that is passing.
func (c *proxiedCall) pass(message *extprocv3.ProcessingRequest) error {
	var reply extprocv3.ProcessingResponse
	switch m := message.GetRequest().(type) {
	case *extprocv3.ProcessingRequest_RequestBody:
		reply.Response = &extprocv3.ProcessingResponse_RequestBody{RequestBody: bodyReply(c.requestMode, m.RequestBody, m.RequestBody.GetBody())}
	case *extprocv3.ProcessingRequest_RequestTrailers:
		reply.Response = &extprocv3.ProcessingResponse_RequestTrailers{RequestTrailers: &extprocv3.TrailersResponse{}}
	case *extprocv3.ProcessingRequest_ResponseHeaders:
		mutation := &extprocv3.HeaderMutation{SetHeaders: c.limitHeaders}
		if c.beginResponse(m.ResponseHeaders.GetHeaders()) {
			mutation.RemoveHeaders = []string{"content-length", "content-encoding"}
		}
		if m.ResponseHeaders.GetEndOfStream() {
			c.feed(nil, true)
		}
		reply.Response = &extprocv3.ProcessingResponse_ResponseHeaders{
			ResponseHeaders: &extprocv3.HeadersResponse{Response: &extprocv3.CommonResponse{HeaderMutation: mutation}},
		}
	case *extprocv3.ProcessingRequest_ResponseBody:
		out := c.feed(m.ResponseBody.GetBody(), m.ResponseBody.GetEndOfStream())
		reply.Response = &extprocv3.ProcessingResponse_ResponseBody{ResponseBody: bodyReply(c.responseMode, m.ResponseBody, out)}
	case *extprocv3.ProcessingRequest_ResponseTrailers:
		c.meter.trailers(m.ResponseTrailers.GetTrailers())
		c.feed(nil, true)
		reply.Response = &extprocv3.ProcessingResponse_ResponseTrailers{ResponseTrailers: &extprocv3.TrailersResponse{}}
	default:
		return status.Error(codes.InvalidArgument, "a stream is one call, so it has one request_headers and no empty message")
	}
	return c.stream.Send(&reply)
}

// beginResponse reports whether the client will get other bytes than the upstream sent.
func (c *proxiedCall) beginResponse(header *corev3.HeaderMap) (rewrites bool) {
	if c.responding {
		return false
	}
	code, err := strconv.Atoi(headerValue(header, ":status"))
	if err != nil {
		code = http.StatusOK
	}
	c.responding, c.limitHeaders, rewrites = true, nil, c.meter.begin(code, header)
	if c.unsent, err = strconv.ParseInt(headerValue(header, "content-length"), 10, 64); err != nil || rewrites {
		c.unsent = -1
	}
	return rewrites
}

// feed meters a chunk of the response, and returns what the client gets in its place. The call is settled
// before the client can know that it is over, so the client's next call finds the slot and the refund.
func (c *proxiedCall) feed(chunk []byte, last bool) []byte {
	if c.finished {
		return chunk
	}
	c.beginResponse(nil)
	c.unsent -= int64(len(chunk))
	c.finished = last || c.unsent == 0
	out := c.meter.feed(chunk, c.finished)
	if c.finished {
		// If this fails, end tries again.
		_ = c.settle(c.meter.outcome())
	}
	return out
}

// end frees what the call holds, and settles it if its response did not end.
func (c *proxiedCall) end() {
	c.dropBody()
	if !c.passing {
		return
	}
	outcome := c.meter.outcome()
	err := c.settle(outcome)
	if err == nil {
		return
	}
	_ = c.counts.failed(err)
	c.options.Logger.Error("a call stays charged at its estimate, because its usage could not be settled",
		"decision_id", c.decisionID, "usage", outcome.Usage, "failed", outcome.Failed, "cause", err)
	if _, unfit := errors.AsType[*policy.FieldError](err); unfit {
		// The usage is out of bounds. This still frees the slots and marks the charge.
		_ = c.settle(enforcer.Outcome{Estimated: true})
	}
}

// settle does nothing once it has succeeded.
func (c *proxiedCall) settle(outcome enforcer.Outcome) error {
	if c.ticket == "" {
		return nil
	}
	c.stopRenewing()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.stream.Context()), settleWait)
	defer cancel()
	settled, err := c.enforcer.SettleOutcome(ctx, c.ticket, outcome)
	if err != nil {
		return err
	}
	c.ticket = ""
	c.metrics.settled(settled)
	c.metrics.callEnded(outcome)
	return nil
}

// bodyReply has Envoy pass on out in place of a chunk.
func bodyReply(mode filterv3.ProcessingMode_BodySendMode, chunk *extprocv3.HttpBody, out []byte) *extprocv3.BodyResponse {
	var mutation extprocv3.BodyMutation
	switch {
	case mode == filterv3.ProcessingMode_FULL_DUPLEX_STREAMED:
		// Envoy has kept no copy.
		mutation.Mutation = &extprocv3.BodyMutation_StreamedResponse{
			StreamedResponse: &extprocv3.StreamedBodyResponse{Body: out, EndOfStream: chunk.GetEndOfStream()},
		}
	case bytes.Equal(out, chunk.GetBody()):
		return &extprocv3.BodyResponse{}
	default:
		mutation.Mutation = &extprocv3.BodyMutation_Body{Body: out}
	}
	return &extprocv3.BodyResponse{Response: &extprocv3.CommonResponse{BodyMutation: &mutation}}
}
