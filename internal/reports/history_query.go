package reports

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/tables"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	maxSpanDays  = 400
	maxSteps     = 1000
	maxGroupKeys = 3
)

// historyQuery checks a request, and returns what is left of it after the pages so far.
func historyQuery(h *policy.History, tenant string, r *quotaledgerv1.UsageHistoryRequest, now policy.Instant) (q tables.HistoryQuery, err error) {
	q.Tenant = tenant
	if q.Span, err = spanOf(h, tenant, r, now); err != nil {
		return q, err
	}
	if q.GroupBy, err = groupKeys(h, tenant, r.GetGroupBy()); err != nil {
		return q, err
	}
	if q.Where, err = filters(h, tenant, r.GetWhere(), q.Span.Start); err != nil {
		return q, err
	}
	if q.Steps, err = stepsOf(h, tenant, cmp.Or(r.GetStep(), "day"), q.Span); err != nil {
		return q, err
	}
	if r.GetAfter() != "" {
		key, _ := convert.After(r.GetAfter())
		i := slices.IndexFunc(q.Steps, func(start policy.Instant) bool { return start.String() == key })
		if i < 0 {
			return q, convert.ErrAfter
		}
		q.Steps, q.Span.Start = q.Steps[i:], max(q.Span.Start, q.Steps[i])
	}
	q.Derived = hasDerivedQuota(h, tenant, q.Span)
	return q, nil
}

func spanOf(h *policy.History, tenant string, r *quotaledgerv1.UsageHistoryRequest, now policy.Instant) (span policy.Window, err error) {
	calendar := convert.CalendarOf(h, tenant, now)
	// The rest of today is included by default, because an event's time may be a little ahead of this clock.
	today, hours := h.Day(tenant, now)
	if span.Start, err = calendar.Time("from", r.GetFrom(), h.MonthOfDay(tenant, today).Start); err != nil {
		return span, err
	}
	span.End, err = calendar.Time("to", r.GetTo(), hours.End)
	switch {
	case err != nil:
	case span.End <= span.Start && r.GetTo() == "":
		err = convert.Invalid("from", "is %s, which is after today; give `to` as well", span.Start)
	case span.End <= span.Start:
		err = convert.Invalid("to", "is %s, and must be after `from`, which is %s", span.End, span.Start)
	case span.End.Sub(span.Start) > maxSpanDays*24*time.Hour:
		err = convert.Invalid("from", "is more than %d days before `to`; ask for a shorter span", maxSpanDays)
	}
	return span, err
}

// stepsOf returns the starts of the tenant's hours, days or months that overlap a span.
func stepsOf(h *policy.History, tenant, step string, span policy.Window) (starts []policy.Instant, err error) {
	for at := span.Start; at < span.End; {
		day, holds := h.Day(tenant, at)
		switch policy.WindowUnit(step) {
		case policy.Daily:
		case policy.Month:
			holds = h.MonthOfDay(tenant, day)
		case policy.Hour:
			// As in an hourly quota, hours count from the day's start.
			holds.Start = holds.Start.Add(at.Sub(holds.Start).Truncate(time.Hour))
			holds.End = min(holds.End, holds.Start.Add(time.Hour))
		default:
			return nil, convert.Invalid("step", "is %.40q, and must be hour, day or month", step)
		}
		if starts, at = append(starts, holds.Start), holds.End; len(starts) > maxSteps {
			return nil, convert.Invalid("step", "divides the span into more than %d steps; ask for a shorter span, or for days", maxSteps)
		}
	}
	return starts, nil
}

func groupKeys(h *policy.History, tenant string, lists []string) (keys []string, err error) {
	for key := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		switch key = policy.Normalize(strings.TrimSpace(key)); {
		case key == "" || slices.Contains(keys, key):
		case len(keys) == maxGroupKeys:
			return nil, convert.Invalid("group_by", "has more than %d keys", maxGroupKeys)
		default:
			if err := checkKey(h, tenant, "group_by", key); err != nil {
				return nil, err
			}
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// filters reads pairs such as "project=search", for the calls from an instant on.
func filters(h *policy.History, tenant string, pairs []string, from policy.Instant) (where []tables.Filter, err error) {
	if len(pairs) > maxGroupKeys {
		return nil, convert.Invalid("where", "has more than %d keys", maxGroupKeys)
	}
	for _, pair := range pairs {
		key, value, isPair := strings.Cut(pair, "=")
		if !isPair {
			return nil, convert.Invalid("where", "is %.80q, and must be a key and its value, as in project=search", pair)
		}
		f := tables.Filter{Key: policy.Normalize(strings.TrimSpace(key)), Value: policy.Normalize(value)}
		if err := checkKey(h, tenant, "where", f.Key); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(where, func(other tables.Filter) bool { return other.Key == f.Key }) {
			return nil, convert.Invalid("where", "has %q twice; for several of its values, use `group_by`", f.Key)
		}
		if value != "" {
			// A block's match has a value in the form that entries have it in.
			match, _, _, err := h.BlockMatch(map[string]string{f.Key: value}, from)
			if fault, ok := errors.AsType[*policy.FieldError](err); ok {
				return nil, convert.Invalid("where", "%s %s", f.Key, fault.Problem)
			} else if err != nil {
				return nil, convert.Invalid("where", "%s must be given as its hash: %v", f.Key, err)
			}
			f.Stored = match[0].Value
		}
		where = append(where, f)
	}
	return where, nil
}

func checkKey(h *policy.History, tenant, field, key string) error {
	if !tables.IsCallField(key) && !everKept(h, tenant, key) {
		return convert.Invalid(field, "%.80q is not app, endpoint, method or an attribute that the policy keeps", key)
	}
	return nil
}

// everKept reports whether the entries of any release hold an attribute.
func everKept(h *policy.History, tenant, attribute string) bool {
	latest := h.Latest()
	if latest == nil {
		return false
	}
	request := policy.Request{Tenant: tenant, Attributes: map[string]string{attribute: "any"}, Hashed: true}
	var m policy.Match
	for version := latest.Version; version > 0; version-- {
		if r := h.Release(version); r != nil && h.Match(&request, r.Effective, &m) == nil && len(m.Attributes) > 0 {
			return true
		}
	}
	return false
}

func hasDerivedQuota(h *policy.History, tenant string, span policy.Window) bool {
	for at := span.Start; at < span.End; at = h.NextChange(tenant, at) {
		if slices.ContainsFunc(h.Accounts(tenant, at), func(a policy.Applied) bool { return isDerivedQuota(h, a) }) {
			return true
		}
	}
	return false
}
