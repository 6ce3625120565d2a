package replay

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

// maxSynthetic bounds the made-up calls of one replay, at some minutes' work.
const maxSynthetic = 100_000_000

// Flow is made-up calls, evenly spaced.
type Flow struct {
	calls int64
	every time.Duration
	// lasts is the time from each call to its settlement, or 0 for none.
	lasts time.Duration
	plan  string
	// fields are a check's own and its attributes, and varies says that one has a {N}.
	fields map[string]string
	varies bool
	usage  map[string]int64
}

var (
	cycle   = regexp.MustCompile(`\{([1-9]\d{0,5})\}`)
	periods = map[string]time.Duration{"second": time.Second, "s": time.Second, "minute": time.Minute, "hour": time.Hour, "day": 24 * time.Hour}
)

// ParseFlow reads a text such as "rate=50/second,tenant=acme,user=u{100},usage.tokens=400".
func ParseFlow(text string) (Flow, error) {
	f := Flow{fields: map[string]string{}, usage: map[string]int64{}}
	seen := map[string]bool{}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, found := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		var err error
		switch {
		case !found || key == "" || strings.Contains(value, " ") && strings.Contains(value, "="):
			err = errors.New("write KEY=VALUE, with commas between them")
		case seen[key]:
			err = errors.New("it is given twice")
		default:
			err = f.set(key, value)
		}
		if seen[key] = true; err != nil {
			return f, fmt.Errorf("%.80q: %w", strings.TrimSpace(pair), err)
		}
	}
	switch {
	case f.calls == 0:
		return f, errors.New("it needs a rate, such as rate=50/second")
	case f.plan != "" && f.fields["tenant"] == "":
		return f, errors.New("a plan needs a tenant")
	}
	return f, f.call(0).part.Validate()
}

func (f *Flow) set(key, value string) (err error) {
	meter, isUsage := strings.CutPrefix(key, "usage.")
	switch {
	case key == "rate":
		count, period, _ := strings.Cut(value, "/")
		period = strings.TrimSpace(period)
		if f.every = periods[period]; f.every == 0 {
			f.every, _ = time.ParseDuration(period) // It stays 0, which is refused below.
		}
		if f.calls, err = strconv.ParseInt(strings.TrimSpace(count), 10, 32); err != nil || f.calls <= 0 || f.every < time.Millisecond {
			return errors.New("a rate is like 50/second, 1000/hour or 3/10m")
		}
	case key == "lasts":
		if f.lasts, err = time.ParseDuration(value); err != nil || f.lasts <= 0 {
			return errors.New("give a duration, such as 250ms")
		}
	case key == "plan":
		f.plan = value
	case isUsage:
		if f.usage[meter], err = strconv.ParseInt(value, 10, 64); err != nil {
			return errors.New("give a whole number")
		}
	default:
		f.fields[key], f.varies = value, f.varies || cycle.MatchString(value)
	}
	return nil
}

// nth replaces each {N} with a number that cycles from 1 to N.
func nth(value string, i int64) string {
	return cycle.ReplaceAllStringFunc(value, func(braced string) string {
		n, _ := strconv.ParseInt(braced[1:len(braced)-1], 10, 64) // The pattern holds only digits.
		return strconv.FormatInt(i%n+1, 10)
	})
}

func (f *Flow) call(i int64) *call {
	c := &call{options: enforcer.Options{NeverSettles: f.lasts == 0}}
	r := &c.part.Request
	r.Usage, r.Attributes, r.Hashed = f.usage, map[string]string{}, true
	own := map[string]*string{"tenant": &r.Tenant, "app": &r.App, "endpoint": &r.Endpoint, "method": &r.Method, "path": &r.Path}
	for key, value := range f.fields {
		if field := own[key]; field != nil {
			*field = nth(value, i)
		} else {
			r.Attributes[key] = nth(value, i)
		}
	}
	return c
}

// countIn is how many of the flow's calls begin within a length of time.
func (f *Flow) countIn(length time.Duration) int64 {
	n := new(big.Int).Mul(big.NewInt(f.calls), big.NewInt(int64(length)))
	n.Add(n, big.NewInt(int64(f.every)-1)).Div(n, big.NewInt(int64(f.every)))
	if !n.IsInt64() {
		return maxSynthetic + 1
	}
	return min(n.Int64(), maxSynthetic+1)
}

// offset is when call i begins, in microseconds.
func (f *Flow) offset(i int64) policy.Instant {
	every := f.every.Microseconds()
	return policy.Instant(i/f.calls*every + int64(float64(i%f.calls)*float64(every)/float64(f.calls)))
}

// cursor walks the checks or the settlements of a flow.
type cursor struct {
	*Flow
	place, next, end int64
	delay            policy.Instant
	fixed            *call
}

// generate visits the flows' events in order. At one instant, settlements come first.
func generate(flows []Flow, span policy.Window, visit func(event) error) error {
	var cursors []*cursor
	for i := range flows {
		f := &flows[i]
		checks := cursor{Flow: f, place: int64(i + 1), end: f.countIn(span.End.Sub(span.Start)), delay: span.Start}
		if !f.varies {
			checks.fixed = f.call(0)
		}
		cursors = append(cursors, &checks)
		if settlements := checks; f.lasts > 0 {
			settlements.delay, settlements.fixed = span.Start.Add(max(f.lasts, time.Microsecond)), &call{settles: true}
			cursors = slices.Insert(cursors, 0, &settlements)
		}
	}
	for {
		var first *cursor
		e := event{at: span.End}
		for _, c := range cursors {
			if at := c.delay + c.offset(c.next); c.next < c.end && at < e.at {
				first, e.at = c, at
			}
		}
		if first == nil {
			return nil
		}
		if e.call = first.fixed; e.call == nil {
			e.call = first.call(first.next)
		}
		if first.lasts > 0 {
			e.ticket = uint64(first.place<<32 | first.next)
		}
		first.next++
		if err := visit(e); err != nil {
			return err
		}
	}
}

// enrol puts the tenants of each flow that names a plan on that plan.
func enrol(flows []Flow, o Options, histories ...*policy.History) error {
	for _, f := range flows {
		if f.plan == "" {
			continue
		}
		for i := range f.countIn(o.Span.End.Sub(o.Span.Start)) {
			record := policy.TenantRecord{Tenant: nth(f.fields["tenant"], i), At: o.Span.Start, Plan: f.plan}
			if i > 0 && record.Tenant == nth(f.fields["tenant"], 0) {
				break
			}
			if i == maxRows {
				return fmt.Errorf("%w: over %d tenants are made up", ErrTooLarge, maxRows)
			}
			err := o.Policy.CheckRecord(record)
			for _, h := range histories {
				err = errors.Join(err, h.AddRecord(record))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Synthetic compares how a history's latest release and a policy answer made-up calls, from empty counters.
func Synthetic(ctx context.Context, history *policy.History, flows []Flow, o Options) (*Report, error) {
	var total int64
	for _, f := range flows {
		total += f.countIn(o.Span.End.Sub(o.Span.Start))
	}
	if total > maxSynthetic {
		return nil, fmt.Errorf("that is over %d calls: lower the rates, or shorten the time", maxSynthetic)
	}
	next, err := history.Fork(o.Policy, o.Span.Start)
	if err != nil {
		return nil, err
	}
	livePolicy := history.Latest().Policy
	live, err := history.Fork(livePolicy, o.Span.Start)
	if err != nil {
		return nil, err
	}
	if err := enrol(flows, o, live.History, next.History); err != nil {
		return nil, err
	}
	before := newPlayer(live.History, o.Span.Start, livePolicy)
	after := newPlayer(next.History, o.Span.Start, o.Policy)
	report := &Report{Span: o.Span}
	err = generate(flows, o.Span, func(e event) error {
		if e.settles {
			return errors.Join(before.settle(ctx, e), after.settle(ctx, e))
		}
		was, err := before.decide(ctx, e, &e.part, e.setting)
		if err != nil {
			return err
		}
		is, err := after.decide(ctx, e, &e.part, e.setting)
		if err != nil {
			return err
		}
		if report.Calls%batchSize == 0 && o.Progress != nil {
			o.Progress(report.Calls, total)
		}
		return errors.Join(report.count(e.part.Tenant, was, is), ctx.Err())
	})
	if err != nil {
		return nil, err
	}
	report.finish(side{live.History, before.usage}, side{next.History, after.usage}, nil)
	report.noteDeferred(livePolicy, o.Policy)
	return report, nil
}
