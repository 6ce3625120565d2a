package door

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/structpb"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/llm"
	"quotaledger/internal/problem"
	"quotaledger/policy"
)

// headerValue returns the values of a header, joined as HTTP joins them. Envoy sends names in lower case.
func headerValue(header *corev3.HeaderMap, name string) string {
	var values []string
	for _, h := range header.GetHeaders() {
		if h.GetKey() == name {
			values = append(values, cmp.Or(string(h.GetRawValue()), h.GetValue()))
		}
	}
	return strings.Join(values, ", ")
}

func setHeader(name, value string) *corev3.HeaderValueOption {
	return &corev3.HeaderValueOption{
		Header:       &corev3.HeaderValue{Key: strings.ToLower(name), RawValue: []byte(value)},
		AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
	}
}

// headersOf returns the response headers that tell a client of a decision.
func headersOf(a *enforcer.Answer, legacy bool) (set []*corev3.HeaderValueOption) {
	var h headers
	h.build(a, legacy)
	for _, field := range h.fields {
		set = append(set, setHeader(field.name, string(h.value(field))))
	}
	if id := decisionID(a); id != "" {
		set = append(set, setHeader("Quotaledger-Decision-Id", id))
	}
	return set
}

// metadataOf returns a decision as dynamic metadata, for Envoy's access log.
func metadataOf(a *enforcer.Answer) *structpb.Struct {
	decision := &structpb.Struct{Fields: map[string]*structpb.Value{
		"reason": structpb.NewStringValue(string(a.Reason)), "decision_id": structpb.NewStringValue(decisionID(a)),
	}}
	return &structpb.Struct{Fields: map[string]*structpb.Value{"quotaledger": structpb.NewStructValue(decision)}}
}

func requestHeadersReply(mutation *extprocv3.HeaderMutation, metadata *structpb.Struct) *extprocv3.ProcessingResponse {
	reply := &extprocv3.HeadersResponse{Response: &extprocv3.CommonResponse{HeaderMutation: mutation}}
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestHeaders{RequestHeaders: reply}, DynamicMetadata: metadata}
}

// llmDenial words a denied check for the client of an LLM API. Like a problem's body, it holds no limit's numbers.
func llmDenial(a *enforcer.Answer, reserved map[string]int64) llm.Refusal {
	r := llm.Refusal{Kind: llm.RateLimited, Message: fmt.Sprintf("The limit %q has no room for this call.", a.DeniedBy), RetryAfter: a.RetryAfter}
	var size string
	if output := reserved[llm.OutputTokens]; output > 0 {
		size = fmt.Sprintf(" The call reserves %d input and %d output tokens, and would reserve fewer with a lower output limit.", reserved[llm.InputTokens], output)
	}
	switch a.Reason {
	case enforcer.ReasonRate:
		if a.RetryAfter == 0 {
			r.Message = fmt.Sprintf("The limit %q is too small for this call, so waiting will not help.", a.DeniedBy)
		}
		r.Message += size
	case enforcer.ReasonConcurrency, enforcer.ReasonQueueTimeout:
		// The answer's wait is until a slot's hold ends, but a slot returns as soon as any call does.
		r.RetryAfter = min(r.RetryAfter, time.Second)
	case enforcer.ReasonQuota:
		r.Kind, r.Message = llm.QuotaSpent, r.Message+size
	case enforcer.ReasonUnpriced:
		r.Kind, r.Message = llm.Forbidden, "The model has no price, or none for some of this call's tokens."
	case enforcer.ReasonSuspended, enforcer.ReasonBlocked, enforcer.ReasonUnknownTenant:
		r.Kind, r.Message = llm.Forbidden, fmt.Sprintf("This key may not make the call: %s.", a.Reason)
	default:
		r.Kind, r.Message = llm.Unavailable, "The call cannot be admitted right now."
	}
	return r
}

// refuse has Envoy answer the client: with the refusal for an LLM API, and with the problem for any other.
// The answer is nil if the call was not checked.
func (c *proxiedCall) refuse(refusal llm.Refusal, p problem.Problem, answer *enforcer.Answer) error {
	c.refused = true
	reply := llm.Reply{Status: p.Status, Headers: map[string]string{"content-type": problem.ContentType}, Body: p.JSON()}
	if c.llm != nil {
		reply = refusal.Reply(c.llm.errorsOf)
	}
	var message extprocv3.ProcessingResponse
	if answer != nil {
		message.DynamicMetadata = metadataOf(answer)
		if answer.Headers == policy.HeadersNone {
			maps.DeleteFunc(reply.Headers, func(name, _ string) bool { return strings.HasPrefix(name, "retry-after") })
		}
	}
	set := slices.DeleteFunc(c.limitHeaders, func(h *corev3.HeaderValueOption) bool { return reply.Headers[h.GetHeader().GetKey()] != "" })
	for _, name := range slices.Sorted(maps.Keys(reply.Headers)) {
		set = append(set, setHeader(name, reply.Headers[name]))
	}
	message.Response = &extprocv3.ProcessingResponse_ImmediateResponse{ImmediateResponse: &extprocv3.ImmediateResponse{
		Status: &typev3.HttpStatus{Code: typev3.StatusCode(reply.Status)}, Headers: &extprocv3.HeaderMutation{SetHeaders: set},
		Body: reply.Body, Details: "quotaledger_refused",
	}}
	return c.stream.Send(&message)
}

// refuseUnread refuses an LLM request that cannot be metered.
func (c *proxiedCall) refuseUnread(refusal llm.Refusal) error {
	c.counts.failures.WithLabelValues(codes.InvalidArgument.String()).Inc()
	return c.refuse(refusal, problem.Problem{}, nil)
}

// refuseBusy refuses a call that is past one of the door's bounds.
func (c *proxiedCall) refuseBusy(message string) error {
	var answer enforcer.Answer
	shed(&answer, 0)
	c.counts.decided(&c.check.Request, &answer)
	c.limitHeaders = headersOf(&answer, false)
	return c.refuse(llm.Refusal{Kind: llm.Unavailable, Message: message, RetryAfter: answer.RetryAfter}, denial(&answer), &answer)
}

// refuseConfig refuses a call because Envoy is set up wrongly. Every call gets this, so the client is told what to mend.
func (c *proxiedCall) refuseConfig(err error) error {
	c.counts.failures.WithLabelValues(codes.FailedPrecondition.String()).Inc()
	message := "The gateway's config is wrong: " + err.Error()
	return c.refuse(llm.Refusal{Kind: llm.Unavailable, Message: message}, problem.Plain(http.StatusServiceUnavailable, message), nil)
}
