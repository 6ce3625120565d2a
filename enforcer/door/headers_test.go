package door

import (
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

func TestHeaders(t *testing.T) {
	limit := func(name string, most, remaining int64, window time.Duration, change func(*enforcer.LimitStatus)) enforcer.LimitStatus {
		l := enforcer.LimitStatus{
			Limit: &policy.Limit{Name: name, Kind: policy.Rate, Meter: policy.Requests, Mode: policy.Enforce},
			Max:   most, Remaining: remaining, Window: window, Reset: window / 2,
		}
		if change != nil {
			change(&l)
		}
		return l
	}
	allowed := func(limits ...enforcer.LimitStatus) enforcer.Answer {
		return enforcer.Answer{Allowed: true, Reason: enforcer.ReasonOK, Limits: limits}
	}
	over := func(l *enforcer.LimitStatus) { l.Over = true }
	perUser := limit("user", 10, 9, time.Minute, nil)
	otherUser := perUser
	otherUser.Remaining = 2

	for name, c := range map[string]struct {
		answer enforcer.Answer
		legacy bool
		want   map[string]string
	}{
		"the tighter of two limits is named": {
			answer: allowed(limit("wide", 1000, 999, time.Minute, nil), limit("narrow", 10, 9, time.Second, nil)), legacy: true,
			want: map[string]string{
				"RateLimit-Policy": `"wide";q=1000;w=60, "narrow";q=10;w=1`, "RateLimit": `"narrow";r=9;t=1`,
				"X-RateLimit-Limit": "10", "X-RateLimit-Remaining": "9", "X-RateLimit-Reset": "1",
			},
		},
		"different meters compare by the share that is left": {
			answer: allowed(limit("calls", 10, 9, time.Minute, nil), limit("tokens", 90000, 500, time.Minute, func(l *enforcer.LimitStatus) { l.Limit.Meter = "tokens" })),
			want:   map[string]string{"RateLimit-Policy": `"calls";q=10;w=60, "tokens";q=90000;w=60;quotaledger-meter="tokens"`, "RateLimit": `"tokens";r=500;t=30`},
		},
		"the limit that denied is named, and Retry-After is not before t": {
			answer: enforcer.Answer{Reason: enforcer.ReasonRate, DeniedBy: "b", RetryAfter: time.Second, Limits: []enforcer.LimitStatus{
				limit("a", 5, 1, time.Second, nil), limit("b", 5, 3, time.Minute, over),
			}},
			want: map[string]string{"RateLimit-Policy": `"a";q=5;w=1, "b";q=5;w=60`, "RateLimit": `"b";r=3;t=30`, "Retry-After": "30"},
		},
		"slots have a unit and no window": {
			answer: allowed(limit("inflight", 50, 49, 0, func(l *enforcer.LimitStatus) { l.Limit.Kind = policy.Concurrency })),
			want:   map[string]string{"RateLimit-Policy": `"inflight";q=50;qu="concurrent-requests"`, "RateLimit": `"inflight";r=49`},
		},
		"a limit that cannot deny is not advertised": {
			answer: allowed(
				limit("soft", 1, 0, time.Second, func(l *enforcer.LimitStatus) { l.Limit.Mode = policy.Soft }),
				limit("shadow", 1, 0, time.Second, func(l *enforcer.LimitStatus) { l.Limit.Mode = policy.Shadow }),
				limit("metered", policy.Unbounded, policy.Unbounded-1, time.Hour, nil)),
			want: map[string]string{},
		},
		"one limit in two accounts is one policy": {
			answer: allowed(perUser, otherUser),
			want:   map[string]string{"RateLimit-Policy": `"user";q=10;w=60`, "RateLimit": `"user";r=2;t=30`},
		},
		"names and numbers stay within structured fields": {
			answer: allowed(limit("é\"\r\n", policy.MaxUnits, policy.MaxUnits, 100*time.Millisecond, nil)),
			want:   map[string]string{"RateLimit-Policy": `"%C3%A9%22%0D%0A";q=999999999999999`, "RateLimit": `"%C3%A9%22%0D%0A";r=999999999999999;t=1`},
		},
		"an outage does not look like a spent limit": {
			answer: enforcer.Answer{Reason: enforcer.ReasonUnavailable, RetryAfter: time.Second, Limits: []enforcer.LimitStatus{limit("a", 5, 0, time.Hour, over)}},
			want:   map[string]string{"Retry-After": "1"},
		},
	} {
		var h headers
		h.build(&c.answer, c.legacy)
		got := map[string]string{}
		for _, field := range h.fields {
			got[field.name] = string(h.value(field))
		}
		equal(t, name, got, c.want)
	}
}
