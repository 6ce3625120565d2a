package replay

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/enforcer"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

const (
	// rowsPerQuery bounds what ClickHouse sorts at once, unless one second has more.
	rowsPerQuery = 1 << 20
	// maxDecoded bounds the decoded calls that are kept for entries that repeat them.
	maxDecoded = 1 << 16
	batchSize  = 2048
)

// source reads the ledger's checks and settlements in the order of their time.
type source struct {
	store   *clickhouse.Store
	history *policy.History
	filter  tables.EntryFilter
	decoded map[tables.PackedCall]*call
}

// divide cuts a span into parts that each make one query, and counts its rows.
func (s *source) divide(ctx context.Context, span policy.Window) (parts []policy.Window, total int64, err error) {
	var inPart int64
	err = tables.Of(s.store).CountEntries(ctx, s.filter, span, func(second policy.Instant, rows int64) {
		if len(parts) == 0 || inPart+rows > rowsPerQuery {
			parts, inPart = append(parts, policy.Window{Start: max(span.Start, second)}), 0
		}
		parts[len(parts)-1].End = min(span.End, second.Add(time.Second))
		inPart, total = inPart+rows, total+rows
	})
	return parts, total, err
}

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
	err := tables.Of(s.store).Entries(ctx, s.filter, span, func(e tables.Entry) error {
		c, err := s.decode(e.Packed)
		if err != nil {
			return err
		}
		if batch = append(batch, event{at: e.At, ticket: e.Ticket, call: c}); len(batch) == batchSize {
			return send()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return send()
}

func (s *source) decode(packed tables.PackedCall) (*call, error) {
	if c := s.decoded[packed]; c != nil {
		return c, nil
	}
	r, err := packed.Unpack()
	if err != nil {
		return nil, err
	}
	c := &call{
		settles: r.Settlement, failed: r.Failed, degraded: r.Degraded, version: r.Version, count: r.Calls, plan: r.Plan,
		recorded: outcome{r.Reason, r.DeniedBy}, setting: enforcer.Setting{Enforcer: r.Enforcer, Region: r.Region},
	}
	c.unjudged = r.Repeat || slices.Contains([]enforcer.Reason{enforcer.ReasonUnavailable, enforcer.ReasonNoPolicy, enforcer.ReasonBlocked}, enforcer.Reason(r.Reason))
	// The ledger says only whether the answer had a ticket. A denied call may have asked for one.
	c.options.Reserve = r.Reserved || c.recorded.denied()
	c.options.NeverSettles = !c.options.Reserve
	c.part.Request = policy.Request{
		Tenant: r.Tenant, App: r.App, Endpoint: r.Endpoint, Method: r.Method, Usage: r.Usage, Attributes: r.Attributes, Hashed: true,
	}
	for meter, units := range r.Usage {
		if units < 0 {
			c.part.Usage[meter], c.part.Refund = -units, true
		}
	}
	s.undoRelease(c)
	if len(s.decoded) == maxDecoded || s.decoded == nil {
		s.decoded = map[tables.PackedCall]*call{}
	}
	s.decoded[packed] = c
	return c, nil
}

// undoRelease removes from a check what its release added, such as the endpoint's cost, so that another policy can add its own.
func (s *source) undoRelease(c *call) {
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
