package door

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"quotaledger/enforcer"
	"quotaledger/internal/httpjson"
	"quotaledger/internal/problem"
	"quotaledger/policy"
)

// forwardAuth answers the subrequests of nginx, Caddy and Traefik. It believes every header that
// it reads, so the gateway must overwrite or drop whatever its client sent under those names.
type forwardAuth struct {
	*Doors
	counts *doorCounts
}

const attributePrefix = "Quotaledger-Attribute-"

func (f *forwardAuth) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	s := newScratch(1)
	defer s.release()
	answer := &s.answers[0]
	w.Header().Set("Cache-Control", "no-store")

	err := readForwarded(r.Header, &s.checks[0])
	if err == nil {
		err = f.decide(r.Context(), &s.checks[0], answer)
	}
	if err != nil {
		refuse(w, r, httpjson.Problem(f.counts.failed(err)))
		return
	}
	f.counts.decided(&s.checks[0].Request, answer)
	f.counts.took(start)

	s.headers.build(answer, f.options.LegacyHeaders)
	for _, field := range s.headers.fields {
		// Not through Set, which would respell the name as Ratelimit.
		w.Header()[field.name] = []string{string(s.headers.value(field))}
	}
	if id := decisionID(answer); id != "" {
		w.Header().Set("Quotaledger-Decision-Id", id)
	}
	if !answer.Allowed {
		refuse(w, r, denial(answer))
	}
}

// refuse sends the problem as it is, or, for ?deny=403, in the headers of a 403: nginx understands
// no other refusal, and drops the body of a subrequest.
func refuse(w http.ResponseWriter, r *http.Request, p problem.Problem) {
	if r.URL.RawQuery != "deny=403" {
		p.Write(w)
		return
	}
	w.Header().Set("Quotaledger-Status", strconv.Itoa(p.Status))
	w.Header().Set("Quotaledger-Problem", string(p.JSON()))
	w.WriteHeader(http.StatusForbidden)
}

func readForwarded(header http.Header, check *enforcer.Check) error {
	*check = enforcer.Check{Options: enforcer.Options{NeverSettles: true}}
	for name, values := range header {
		value := values[0]
		switch name {
		case "Quotaledger-Tenant":
			check.Tenant = value
		case "Quotaledger-App":
			check.App = value
		case "Quotaledger-Endpoint":
			check.Endpoint = value
		case "Quotaledger-Idempotency-Key":
			check.IdempotencyKey = value
		case "Quotaledger-Trace-Id":
			check.TraceID = value
		case "Quotaledger-Priority":
			priority, err := strconv.ParseInt(value, 10, 32)
			if err != nil {
				return invalid(name, "is not a 32-bit integer")
			}
			check.Priority = int32(priority)
		case "X-Forwarded-Method":
			check.Method = value
		case "X-Forwarded-Uri":
			check.Path, _, _ = strings.Cut(value, "?")
		default:
			key, ok := strings.CutPrefix(name, attributePrefix)
			if !ok {
				continue
			}
			setAttribute(&check.Request, key, value)
		}
		// The gateway added its value to its client's, and there is no telling which is whose.
		if len(values) > 1 {
			return invalid(name, "is given more than once; the gateway must replace this header, not add to it")
		}
	}
	return nil
}

// setAttribute spells a header's Client-Ip as the policy's client_ip, because gateways drop headers
// with underscores. An empty value is how a gateway says that it has none.
func setAttribute(r *policy.Request, key, value string) {
	if value == "" {
		return
	}
	if r.Attributes == nil {
		r.Attributes = map[string]string{}
	}
	r.Attributes[strings.ReplaceAll(strings.ToLower(key), "-", "_")] = value
}
