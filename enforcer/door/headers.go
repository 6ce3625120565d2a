package door

import (
	"slices"
	"strconv"
	"time"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

// maxInteger is the largest integer of a structured field (RFC 9651).
const maxInteger = 999_999_999_999_999

// headers are an answer's response headers, by draft-ietf-httpapi-ratelimit-headers-10.
// Building again reuses the memory.
type headers struct {
	fields []headerField
	// text holds the values back to back.
	text []byte
}

type headerField struct {
	name       string
	start, end int
}

func (h *headers) value(f headerField) []byte { return h.text[f.start:f.end] }

// finish names what was appended to text since the previous field.
func (h *headers) finish(name string) {
	start := 0
	if len(h.fields) > 0 {
		start = h.fields[len(h.fields)-1].end
	}
	h.fields = append(h.fields, headerField{name, start, len(h.text)})
}

func (h *headers) number(prefix string, n int64) {
	h.text = strconv.AppendInt(append(h.text, prefix...), min(max(n, 0), maxInteger), 10)
}

// money repeats a number of a limit on a money meter as an amount. The draft's own numbers must be
// integers, and a structured field's decimals have only three places, so it is a string.
func (h *headers) money(l *policy.Limit, units int64) {
	if l.Currency != "" {
		h.text = l.AppendFormat(append(h.text, `;quotaledger-amount="`...), units)
		h.text = appendQuoted(append(h.text, `";quotaledger-currency=`...), l.Currency)
	}
}

func (h *headers) build(a *enforcer.Answer, legacy bool) {
	h.fields, h.text = h.fields[:0], h.text[:0]
	if a.Headers == policy.HeadersNone {
		return
	}
	wait := a.RetryAfter
	if tightest := tightestLimit(a); tightest != nil && a.Headers == policy.HeadersTiered {
		h.text = append(h.text, tier(tightest)...)
		h.finish("X-RateLimit-Tier")
	} else if tightest != nil {
		h.exact(a, tightest, legacy)
		if wait > 0 {
			wait = max(wait, tightest.Reset)
		}
	}
	if !a.Allowed && wait > 0 {
		h.number("", seconds(wait))
		h.finish("Retry-After")
	}
}

func (h *headers) exact(a *enforcer.Answer, tightest *enforcer.LimitStatus, legacy bool) {
	for i := range a.Limits {
		l := &a.Limits[i]
		// Several descriptors may meet one limit in different accounts.
		listed := func(earlier enforcer.LimitStatus) bool { return earlier.Limit == l.Limit }
		if advertised(l) && !slices.ContainsFunc(a.Limits[:i], listed) {
			h.quotaPolicy(l)
		}
	}
	h.finish("RateLimit-Policy")

	h.text = appendQuoted(h.text, tightest.Limit.Name)
	h.number(";r=", tightest.Remaining)
	if tightest.Reset > 0 {
		h.number(";t=", seconds(tightest.Reset))
	}
	h.money(tightest.Limit, tightest.Remaining)
	h.finish("RateLimit")

	if legacy {
		h.number("", tightest.Max)
		h.finish("X-RateLimit-Limit")
		h.number("", tightest.Remaining)
		h.finish("X-RateLimit-Remaining")
		h.number("", seconds(tightest.Reset))
		h.finish("X-RateLimit-Reset")
	}
}

func (h *headers) quotaPolicy(l *enforcer.LimitStatus) {
	if len(h.text) > 0 {
		h.text = append(h.text, ", "...)
	}
	h.text = appendQuoted(h.text, l.Limit.Name)
	h.number(";q=", l.Max)
	if l.Limit.Kind == policy.Concurrency {
		h.text = append(h.text, `;qu="concurrent-requests"`...)
	}
	// The draft has no fractions of a second, and a rounded window would state another rate.
	if l.Window > 0 && l.Window%time.Second == 0 {
		h.number(";w=", seconds(l.Window))
	}
	// `qu` takes only registered units, so another meter goes in a parameter of our own.
	if l.Limit.Kind != policy.Concurrency && l.Limit.Meter != policy.Requests {
		h.text = appendQuoted(append(h.text, ";quotaledger-meter="...), l.Limit.Meter)
	}
	h.money(l.Limit, l.Max)
}

// advertised reports whether a limit can ever refuse a call, which is when a client should hear of it.
func advertised(l *enforcer.LimitStatus) bool {
	return l.Limit.Mode == policy.Enforce && !l.Limit.IsUnbounded(l.Max)
}

// hidesNumbers reports whether the tenant's plan keeps limits and counts out of answers.
func hidesNumbers(a *enforcer.Answer) bool {
	return a.Headers == policy.HeadersTiered || a.Headers == policy.HeadersNone
}

// tightestLimit returns the limit that denied the call or else is closest to doing so, or nil.
func tightestLimit(a *enforcer.Answer) *enforcer.LimitStatus {
	// An outage or a suspension is not about counts, and `r=0` would say that it is.
	if a.Reason == enforcer.ReasonUnavailable || a.Reason == enforcer.ReasonSuspended {
		return nil
	}
	var tightest *enforcer.LimitStatus
	for i := range a.Limits {
		switch l := &a.Limits[i]; {
		case !advertised(l):
		case l.Over && l.Limit.Name == a.DeniedBy:
			return l
		case tightest == nil || tighter(l, tightest):
			tightest = l
		}
	}
	return tightest
}

func tighter(a, b *enforcer.LimitStatus) bool {
	if a.Limit.Meter != b.Limit.Meter {
		return shareLeft(a) < shareLeft(b)
	}
	return a.Remaining < b.Remaining || a.Remaining == b.Remaining && a.Reset > b.Reset
}

func shareLeft(l *enforcer.LimitStatus) float64 { return float64(l.Remaining) / float64(max(l.Max, 1)) }

func tier(l *enforcer.LimitStatus) string {
	switch left := shareLeft(l); {
	case l.Over || left <= 0:
		return "exhausted"
	case left < 0.1:
		return "low"
	case left < 0.5:
		return "medium"
	}
	return "high"
}

// seconds rounds up, so that a client that waits this long has waited long enough.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// appendQuoted writes a structured field's string. That holds only printable ASCII, so other bytes,
// and those that would need a backslash, are percent-encoded.
func appendQuoted(b []byte, text string) []byte {
	const hex = "0123456789ABCDEF"
	b = append(b, '"')
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '%' {
			b = append(b, '%', hex[c>>4], hex[c&15])
		} else {
			b = append(b, c)
		}
	}
	return append(b, '"')
}
