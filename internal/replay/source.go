package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/billing/books"
	"quotaledger/enforcer"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

const (
	// rowsPerQuery bounds what ClickHouse sorts at once, unless one second has more.
	rowsPerQuery = 1 << 20
	// maxShapes bounds the decoded calls that are kept for equal rows.
	maxShapes = 1 << 16
	batchSize = 2048
)

// source reads the ledger's checks and settlements in the order of their time.
type source struct {
	store   *clickhouse.Store
	history *policy.History
	// tenants is empty for all of them, and version is 0 for any.
	tenants []string
	version uint32
	shapes  map[string]*call
}

func instant(i policy.Instant) string {
	return fmt.Sprintf("fromUnixTimestamp64Micro(toInt64(%d), 'UTC')", i)
}

// each runs a query, in which $1 is the source's tenants, and calls visit after scanning each row.
func (s *source) each(ctx context.Context, query string, args, into []any, visit func() error) error {
	rows, err := s.store.Conn().Query(ctx, query, append([]any{append([]string{""}, s.tenants...)}, args...)...)
	if err != nil {
		return fmt.Errorf("read the ledger: %w", err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return fmt.Errorf("read the ledger: %w", err)
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (s *source) within(span policy.Window) string {
	where := `time >= ` + instant(span.Start) + ` AND time < ` + instant(span.End) + ` AND kind IN ('decision', 'settlement')`
	if len(s.tenants) > 0 {
		where += ` AND tenant != '' AND has($1, tenant)`
	}
	if s.version != 0 {
		where += fmt.Sprintf(` AND (policy_version = %d OR kind = 'settlement')`, s.version)
	}
	return where
}

// divide cuts a span into parts that each make one query, and counts its rows.
func (s *source) divide(ctx context.Context, span policy.Window) (parts []policy.Window, total int64, err error) {
	var second policy.Instant
	var rows, inPart int64
	err = s.each(ctx, `SELECT toInt64(toUnixTimestamp(time)) * 1000000 AS second, toInt64(count()) FROM entries
		WHERE `+s.within(span)+` GROUP BY second ORDER BY second`, nil, []any{(*int64)(&second), &rows}, func() error {
		if len(parts) == 0 || inPart+rows > rowsPerQuery {
			parts, inPart = append(parts, policy.Window{Start: max(span.Start, second)}), 0
		}
		parts[len(parts)-1].End = min(span.End, second.Add(time.Second))
		inPart, total = inPart+rows, total+rows
		return nil
	})
	return parts, total, err
}

// shape is all that a replay needs of a row, as one text, so that equal rows are decoded once.
// No field of a check may hold a line feed or a carriage return.
const shape = `concat(toString(
		toUInt8(kind = 'settlement') + 2 * toUInt8(reserved) + 4 * toUInt8(repeat) + 8 * toUInt8(degraded)),
	'\n', toString(policy_version), '\n', toString(calls), '\n', tenant, '\n', app, '\n', endpoint, '\n', method, '\n', plan,
	'\n', reason, '\n', denied_by, '\n', enforcer, '\n', region,
	'\n', arrayStringConcat(usage_meters, '\r'), '\n', arrayStringConcat(usage_units, '\r'),
	'\n', arrayStringConcat(attribute_keys, '\r'), '\n', arrayStringConcat(attribute_values, '\r'))`

// read visits the events of a span. progress, if set, is told now and then how many rows are done.
func (s *source) read(ctx context.Context, span policy.Window, progress func(done, total int64), visit func(event) error) error {
	parts, total, err := s.divide(ctx, span)
	if err != nil {
		return err
	}
	batches := make(chan []event, 64)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(batches)
		for _, part := range parts {
			if err := s.fetch(ctx, part, batches); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		var done int64
		for batch := range batches {
			for _, e := range batch {
				if err := visit(e); err != nil {
					return err
				}
			}
			if done += int64(len(batch)); progress != nil {
				progress(done, total)
			}
		}
		return nil
	})
	return group.Wait()
}

func (s *source) fetch(ctx context.Context, span policy.Window, to chan<- []event) error {
	var e event
	var text string
	var place, lastPlace [3]uint64
	batch := make([]event, 0, batchSize)
	send := func() error {
		select {
		case to <- batch:
			batch = make([]event, 0, batchSize)
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := s.each(ctx, `SELECT toUnixTimestamp64Micro(time) AS at, cityHash64(toString(stream)) AS of, seq,
			multiIf(kind = 'settlement', cityHash64(reference), reserved, cityHash64(concat(toString(stream), '-', toString(seq))), 0),
			toString(`+shape+`)
		FROM entries WHERE `+s.within(span)+` ORDER BY at, of, seq`,
		nil, []any{(*int64)(&e.at), &place[1], &place[2], &e.ticket, &text}, func() (err error) {
			// A redelivered entry follows its first copy.
			if place[0] = uint64(e.at); place == lastPlace {
				return nil
			}
			lastPlace = place
			if e.call, err = s.decode(text); err != nil {
				return err
			}
			if batch = append(batch, e); len(batch) == batchSize {
				return send()
			}
			return nil
		})
	if err != nil {
		return err
	}
	return send()
}

func (s *source) decode(text string) (*call, error) {
	if c := s.shapes[text]; c != nil {
		return c, nil
	}
	f := strings.Split(text, "\n")
	if len(f) != 16 {
		return nil, fmt.Errorf("the ledger has an entry that no enforcer wrote: %.200q", text)
	}
	number := func(digits string) int64 {
		n, _ := strconv.ParseInt(digits, 10, 64) // The query wrote them.
		return n
	}
	flags := number(f[0])
	c := &call{
		settles: flags&1 != 0, degraded: flags&8 != 0, version: uint32(number(f[1])), count: number(f[2]), plan: f[7],
		recorded: outcome{f[8], f[9]}, setting: enforcer.Setting{Enforcer: f[10], Region: f[11]},
	}
	c.unjudged = flags&4 != 0 || f[8] == string(enforcer.ReasonUnavailable) || f[8] == string(enforcer.ReasonNoPolicy)
	// The ledger says only whether the answer had a ticket. A denied call may have asked for one.
	c.options.Reserve = flags&2 != 0 || c.recorded.denied()
	c.options.NeverSettles = !c.options.Reserve
	c.part.Request = policy.Request{Tenant: f[3], App: f[4], Endpoint: f[5], Method: f[6], Hashed: true}
	if f[12] != "" {
		c.part.Usage = map[string]int64{}
		units := strings.Split(f[13], "\r")
		for i, meter := range strings.SplitN(f[12], "\r", len(units)) {
			n := number(units[i])
			c.part.Usage[meter], c.part.Refund = max(n, -n), c.part.Refund || n < 0
		}
	}
	if f[14] != "" {
		c.part.Attributes = map[string]string{}
		values := strings.Split(f[15], "\r")
		for i, key := range strings.SplitN(f[14], "\r", len(values)) {
			c.part.Attributes[key] = values[i]
		}
	}
	s.reopen(c)
	if len(s.shapes) == maxShapes || s.shapes == nil {
		s.shapes = map[string]*call{}
	}
	s.shapes[text] = c
	return c, nil
}

// reopen takes out of a check what its release put in, so that another policy can put in its own.
func (s *source) reopen(c *call) {
	release := s.history.Release(c.version)
	if release != nil && !c.settles && c.part.Usage[policy.Requests] == release.Policy.Cost(c.part.Endpoint) {
		delete(c.part.Usage, policy.Requests)
	}
	endpoint, differs := c.part.Attributes[policy.OtherEndpoint]
	delete(c.part.Attributes, policy.OtherEndpoint)
	if c.other = c.part; differs {
		c.other.Endpoint = policy.EndpointNamedBy(endpoint)
	}
}

const usageColumns = `tenant, limit_name, subject, shadow, window_start, window_end, day,
	terms_since, policy_version, plan, quota, borrow_max, repay, overage_max`

// eachUsage sums the rows of a query that has usageColumns, used, granted and at.
func (s *source) eachUsage(ctx context.Context, query string, args []any, visit func(policy.Instant, books.DayUsage) error) error {
	var at policy.Instant
	var u books.DayUsage
	t := &u.Terms
	where := "true"
	if len(s.tenants) > 0 {
		where = "has($1, tenant)"
	}
	// Refunds come last, because a counter refunds no more than it holds.
	return s.each(ctx, `SELECT at, tenant, limit_name, subject, shadow, toUnixTimestamp64Micro(window_start), toUnixTimestamp64Micro(window_end),
			toInt32(day), toUnixTimestamp64Micro(terms_since), policy_version, plan, quota, borrow_max, repay, overage_max,
			sum(used) AS net, sum(granted)
		FROM (`+query+`) WHERE `+where+` GROUP BY ALL ORDER BY at, net < 0`, args,
		[]any{
			(*int64)(&at), &u.Tenant, &u.Limit, &u.Subject, &u.Shadow, (*int64)(&u.Window.Start), (*int64)(&u.Window.End),
			(*int32)(&u.Day), (*int64)(&t.Since), &t.PolicyVersion, &t.Plan, &t.Quota, &t.BorrowMax, &t.Repay, &t.OverageMax, &u.Used, &u.Granted,
		}, func() error { return visit(at, u) })
}

// recentDays is a condition that holds for each day that can be a tenant's at an instant, or a later one.
func recentDays(at policy.Instant) string {
	return fmt.Sprintf("day >= toDate32('%s')", policy.DayOf(at.Time())-1)
}

// usageBefore visits what was used before an instant: in every window that is open then, and in the
// named limits' windows that end after since. Only the last days are read from the raw entries.
func (s *source) usageBefore(ctx context.Context, at, since policy.Instant, limits map[string]bool, visit func(books.DayUsage) error) error {
	wanted := `(window_end > ` + instant(at) + ` OR window_end > ` + instant(since) + ` AND has($2, limit_name))`
	return s.eachUsage(ctx, `
		SELECT `+usageColumns+`, used, granted, toInt64(0) AS at FROM usage_totals WHERE NOT `+recentDays(at)+` AND `+wanted+`
		UNION ALL
		SELECT `+usageColumns+`, units, granted, toInt64(0) FROM counted_charges
		WHERE `+recentDays(at)+` AND time >= `+instant(at.Add(-72*time.Hour))+` AND time < `+instant(at)+` AND `+wanted,
		[]any{slices.AppendSeq([]string{""}, maps.Keys(limits))}, func(_ policy.Instant, u books.DayUsage) error { return visit(u) })
}

// entered is usage or a top-up that no check made.
type entered struct {
	at policy.Instant
	books.DayUsage
}

// enteredIn returns a span's imports, by the minute, and its adjustments, in order.
func (s *source) enteredIn(ctx context.Context, span policy.Window) (all []entered, err error) {
	err = s.eachUsage(ctx, `SELECT `+usageColumns+`, units AS used, granted,
			if(kind = 'import', toInt64(toUnixTimestamp(toStartOfMinute(time))) * 1000000, toUnixTimestamp64Micro(time)) AS at
		FROM counted_charges WHERE kind IN ('import', 'adjustment') AND `+recentDays(span.Start)+`
			AND time >= `+instant(span.Start)+` AND time < `+instant(span.End),
		nil, func(at policy.Instant, u books.DayUsage) error {
			if all = append(all, entered{at, u}); len(all) > maxWindows {
				return fmt.Errorf("%w: too much usage was imported", ErrTooLarge)
			}
			return nil
		})
	return all, err
}

// warmUp is how long before a replay a call can still count against one of the policies' rates or slots.
func warmUp(most time.Duration, policies ...*policy.Policy) time.Duration {
	var longest float64
	for _, p := range policies {
		for _, l := range p.AllLimits() {
			switch {
			case l.Unlimited:
			case l.Kind == policy.Rate:
				longest = max(longest, float64(l.Every)*max(1, float64(l.Burst)/float64(max(1, l.Units))))
			case l.Kind == policy.Concurrency:
				longest = max(longest, float64(max(l.Hold, time.Minute)))
			}
		}
	}
	return time.Duration(min(longest, float64(most)))
}
