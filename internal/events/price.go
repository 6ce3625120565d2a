package events

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/usagerow"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// namingBytes is room, for an entry and for each of its charges, for the names and numbers that the writer adds.
const namingBytes = 256

// pricer matches one batch's events against the policy of their times.
type pricer struct {
	history *policy.History
	now     time.Time
	maxAge  time.Duration
	// match is reused for each event.
	match policy.Match
	// limits holds those of each basis that the batch has met.
	limits map[tenantBasis][]*policy.Limit
}

type tenantBasis struct {
	tenant string
	basis  uint64
}

// price gives a row or a fault to each event that has neither, and tries the planless ones again.
func (s *Service) price(events []event) {
	p := pricer{history: s.config.History, now: s.config.Now(), maxAge: s.config.MaxAge, limits: map[tenantBasis][]*policy.Limit{}}
	for i := range events {
		e := &events[i]
		if e.row.Entry != nil || e.fault != nil && !e.planless {
			continue
		}
		e.fault, e.planless = nil, false
		if err := p.price(e); err != nil && !errors.As(err, &e.fault) {
			// Only the hashing of a private attribute can fail in another way.
			e.fault = invalid("attributes", "%v", err)
		}
	}
}

func (p *pricer) price(e *event) error {
	// An import reads its cells without the space around them.
	id := strings.TrimSpace(e.id)
	switch {
	case id == "":
		return invalid("id", "is missing")
	case strings.TrimSpace(e.request.Tenant) == "":
		return invalid("tenant", "is missing")
	case e.at.IsZero():
		return invalid("time", "is missing")
	case e.at.Sub(p.now) > usagerow.MaxAhead:
		return invalid("time", "%s is more than %s in the future", e.at.Format(time.RFC3339), usagerow.MaxAhead)
	case e.at.Year() < usagerow.EarliestYear:
		return invalid("time", "%s is before the year %d", e.at.Format(time.RFC3339), usagerow.EarliestYear)
	case p.now.Sub(e.at) > p.maxAge:
		e.tooOld = invalid("time", "%s is older than events.max_age, which is %s; `import` takes older usage", e.at.Format(time.RFC3339), p.maxAge)
	}
	request, at := e.request, policy.InstantOf(e.at)
	request.Usage = asRow(request.Usage)
	if err := cmp.Or(policy.ValidateField("id", e.id), policy.ValidateField("source", e.source), p.history.Match(&request, at, &p.match)); err != nil {
		return err
	}
	if p.match.Plan == "" {
		e.planless = true
		return cmp.Or(e.tooOld, invalid("tenant", "%q had no plan at %s; give it one, or set default_plan", p.match.Tenant, at))
	}
	if e.source != "" {
		id = usagerow.CloudEventID(e.source, id)
	}
	row := usagerow.New(id, at, &request, &p.match)
	if e.source != "" {
		row.FormerID = e.id
	}
	if charges := len(row.Entry.GetCharges()); row.Entry.SizeVT()+(charges+1)*namingBytes > ledger.MaxEntryBytes {
		return invalid("attributes", "are too long for the event's %d charges to fit in one entry", charges)
	}
	e.row, e.notes = row, append(e.notes, p.unbilled(row)...)
	return nil
}

// asRow returns usage as an import reads it: a row with no amount is one request, and any other counts only its own meters.
func asRow(usage map[string]int64) map[string]int64 {
	if len(usage) == 0 {
		return map[string]int64{policy.Requests: 1}
	}
	row := map[string]int64{policy.Requests: 0}
	maps.Copy(row, usage)
	return row
}

// unbilled names each meter of the row that was matched last whose units will not be on a bill.
func (p *pricer) unbilled(row usagerow.Row) (notes []string) {
	charges := row.Entry.GetCharges()
	for _, amount := range row.Entry.GetImported().GetUsage() {
		meter := amount.GetMeter()
		reads := func(a policy.Applied) bool { return a.Limit.Kind == policy.Quota && a.Limit.Reads(meter) }
		switch {
		case usagerow.IsUnpriced(meter, charges):
			notes = append(notes, fmt.Sprintf("%q has no price, so it is kept and flagged until `restate --release` gives it one", meter))
		case !slices.ContainsFunc(p.match.Limits, reads):
			notes = append(notes, fmt.Sprintf("no quota counts %q, so it is kept and not billed", meter))
		case len(charges) > 0 && usagerow.MissesItsPrice(meter, p.limitsOf(row), charges):
			notes = append(notes, fmt.Sprintf("%q is free, since none of the plan's priced quotas of that meter matches", meter))
		}
	}
	return notes
}

func (p *pricer) limitsOf(row usagerow.Row) []*policy.Limit {
	key := tenantBasis{row.Tenant(), row.Entry.GetBasis()}
	if p.limits[key] == nil {
		p.limits[key] = row.Limits(p.history)
	}
	return p.limits[key]
}
