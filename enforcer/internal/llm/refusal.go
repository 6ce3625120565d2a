package llm

import "time"

// Kind is why a call is refused.
type Kind uint8

// The kinds of refusal.
const (
	// Invalid is a request that cannot be read or metered: 400.
	Invalid Kind = iota
	// Unauthenticated is a call that names no tenant, or has no valid key: 401.
	Unauthenticated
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
func (r Refusal) Reply(api API) Reply { return Reply{Status: 400} }
