// Package problem words a denial for an HTTP client: its status, and an RFC 9457 body.
// A body never holds a limit's numbers, so it is safe under every `headers` setting.
package problem

import (
	"encoding/json"
	"net/http"
)

// ContentType is the media type of a body.
const ContentType = "application/problem+json"

const registry = "https://iana.org/assignments/http-problem-types#"

// Problem is the body of a refusal.
type Problem struct {
	Type             string   `json:"type"`
	Title            string   `json:"title"`
	Status           int      `json:"status"`
	Detail           string   `json:"detail,omitempty"`
	ViolatedPolicies []string `json:"violated-policies,omitempty"`
	Reason           string   `json:"reason,omitempty"`
	DecisionID       string   `json:"decision_id,omitempty"`
	// Field names what was wrong in a malformed request.
	Field string `json:"field,omitempty"`
}

// Denial describes a check that was denied for reason, by the limit deniedBy if there is one.
func Denial(reason, deniedBy, decisionID string) Problem {
	var p Problem
	switch reason {
	case "rate", "concurrency", "quota", "queue_timeout":
		p = Problem{Type: registry + "quota-exceeded", Title: "A usage limit was reached", Status: http.StatusTooManyRequests}
	case "suspended", "unknown_tenant":
		p = Plain(http.StatusForbidden, "")
	case "blocked":
		// A block's id is staff's, and may say why it was made.
		p, deniedBy = Plain(http.StatusForbidden, ""), ""
	case "unpriced":
		p = Plain(http.StatusForbidden, "The call uses something that has no price.")
	default:
		// Neither a missing policy nor a reason that this version does not know is the caller's doing.
		p = Problem{Type: registry + "temporary-reduced-capacity", Title: "The call cannot be admitted right now", Status: http.StatusServiceUnavailable}
	}
	p.Reason, p.DecisionID = reason, decisionID
	if deniedBy != "" {
		p.ViolatedPolicies = []string{deniedBy}
	}
	return p
}

// Plain describes a failure that its status says enough about.
func Plain(status int, detail string) Problem {
	return Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail}
}

// JSON returns the body, on one line.
func (p Problem) JSON() []byte {
	body, _ := json.Marshal(p) // Strings and an int always encode.
	return body
}

// Write sends the status and the body.
func (p Problem) Write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", ContentType)
	w.WriteHeader(p.Status)
	_, _ = w.Write(append(p.JSON(), '\n')) // A client that has gone needs no answer.
}
