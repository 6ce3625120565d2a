package llm

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// longestRetry is the longest wait that an SDK is told to sit out. Past it, Anthropic's would block
// its caller for as long as Retry-After says, which for a monthly quota is weeks.
const longestRetry = time.Minute

// Kind is why a call is refused.
type Kind uint8

// The kinds of refusal.
const (
	// Invalid is a request that cannot be read or metered: 400.
	Invalid Kind = iota
	// Forbidden is a call that the tenant may not make: 403.
	Forbidden
	// TooLarge is a body past the size limit: 413.
	TooLarge
	// RateLimited is a denial by a rate or a concurrency limit: 429.
	RateLimited
	// QuotaSpent is a denial by a quota, a spend cap or a credit balance: 429.
	QuotaSpent
	// Unavailable is a call that could not be checked, or was shed: 503.
	Unavailable
)

// Refusal is the answer to a call that does not go upstream.
type Refusal struct {
	Kind Kind
	// Message is for the caller to read.
	Message string
	// Param names the request's field that is at fault, if one is.
	Param string
	// RetryAfter is how long until the same call can pass. Zero means that waiting does not help,
	// except with Unavailable, which is always worth a retry.
	RetryAfter time.Duration
}

// Reply is an HTTP response.
type Reply struct {
	Status int
	// Headers have lower-case names.
	Headers map[string]string
	Body    []byte
}

// Reply returns the refusal in the error format of the API's provider, or OpenAI's for None.
func (r Refusal) Reply(api API) Reply {
	format := formats[r.Kind]
	// Without x-should-retry, both providers' SDKs retry every 429.
	retry := r.RetryAfter <= longestRetry && (r.RetryAfter > 0 || r.Kind == Unavailable)
	headers := map[string]string{"content-type": "application/json", "x-should-retry": strconv.FormatBool(retry)}
	if r.RetryAfter > 0 {
		headers["retry-after"] = strconv.FormatInt(int64((r.RetryAfter-1)/time.Second+1), 10)
	}

	type object = map[string]any
	body := object{"type": "error", "error": object{"type": format.anthropicType, "message": r.Message}}
	if api != Messages {
		body = object{"error": object{"type": format.openAIType, "code": orNull(format.openAICode), "message": r.Message, "param": orNull(r.Param)}}
	}
	encoded, _ := json.Marshal(body) // Maps of strings always encode.
	return Reply{Status: format.status, Headers: headers, Body: encoded}
}

// formats says how each provider words a kind of refusal. The SDKs pick the error's class by the status.
var formats = [...]struct {
	status                                int
	openAIType, openAICode, anthropicType string
}{
	Invalid:     {http.StatusBadRequest, "invalid_request_error", "", "invalid_request_error"},
	Forbidden:   {http.StatusForbidden, "invalid_request_error", "permission_denied", "permission_error"},
	TooLarge:    {http.StatusRequestEntityTooLarge, "invalid_request_error", "request_too_large", "invalid_request_error"},
	RateLimited: {http.StatusTooManyRequests, "rate_limit_error", "rate_limit_exceeded", "rate_limit_error"},
	QuotaSpent:  {http.StatusTooManyRequests, "insufficient_quota", "insufficient_quota", "rate_limit_error"},
	Unavailable: {http.StatusServiceUnavailable, "server_error", "", "api_error"},
}

func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// invalid refuses a request for one of its fields. The problem completes a sentence about the field.
func invalid(param, problem string) *Refusal {
	return &Refusal{Kind: Invalid, Param: param, Message: fmt.Sprintf("%q %s.", param, problem)}
}
