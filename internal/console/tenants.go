package console

import (
	"net/http"
	"slices"
	"strings"

	"quotaledger/policy"
)

type tenantsPage struct {
	Search  string
	Matches int
	// AtLeast says that more tenants match than were counted.
	AtLeast bool
	listing[tenantRow]
}

type tenantRow struct {
	standing
	Traffic traffic
}

// standing is how a tenant stands now, whether or not it has a record.
type standing struct {
	// The record's Timezone is the one in force, and its Plan may be the default one.
	policy.TenantRecord
	OnDefaultPlan bool
}

func (c *console) standingOf(name string, now policy.Instant) (s standing) {
	s.TenantRecord, _ = c.History.Tenant(name, now)
	s.Timezone = c.zone(name, now).String()
	if plan := c.History.SpanAt(name, now).Plan; s.Plan == "" && plan != nil {
		s.Plan, s.OnDefaultPlan = plan.Name, true
	}
	return s
}

// quietFor is how long a tenant stays known if it has only called, and used no quota.
const quietFor = 31 * day

var errNoSuchTenant = &problem{
	http.StatusNotFound, "There is no such tenant",
	"It has no record, no usage of a quota, and no call that was admitted in the last 31 days. Names are case-sensitive. If its calls were refused, search the calls for its name.",
}

// checkTenant refuses a name that nothing is known of. Under a default plan, the history takes any name for a tenant's.
func (c *console) checkTenant(v *visit, name string) error {
	if err := (policy.TenantRecord{Tenant: name}).Validate(); err != nil {
		return badInput("%v.", err)
	}
	if len(c.History.Records(name))+len(c.History.Grants(name))+len(c.History.Controls(name)) > 0 || v.isTenant() && c.History.HadDefaultPlan() {
		return nil
	}
	seen, err := c.tables.SeenTenant(v.ctx, name, v.now.Add(-quietFor), v.now)
	if err == nil && !seen {
		return errNoSuchTenant
	}
	return err
}

func (c *console) tenants(v *visit) (p tenantsPage, err error) {
	p.Search = policy.Normalize(strings.TrimSpace(v.query.Get("q")))
	wanted := strings.ToLower(p.Search)
	names := slices.DeleteFunc(slices.Concat(c.History.Tenants(), c.History.Grantees(), c.History.Controlled()), func(name string) bool {
		return name == "" || !strings.Contains(strings.ToLower(name), wanted)
	})
	if c.History.HadDefaultPlan() {
		const most = lastPage * pageSize
		seen, err := c.tables.SeenTenants(v.ctx, p.Search, v.now.Add(-quietFor), v.now, most+1)
		if err != nil {
			return p, err
		}
		names, p.AtLeast = append(names, seen...), len(seen) > most
	}
	slices.Sort(names)
	names = slices.Compact(names)
	page := pageAmong(v.mainList(), names)
	if p.Matches = len(names); len(page.Rows) == 0 {
		p.Previous = page.Previous
		return p, nil
	}
	recent, err := c.tables.TrafficOf(v.ctx, page.Rows, v.now.Add(-day))
	p.listing = showing(page, func(name string) tenantRow { return tenantRow{c.standingOf(name, v.now), traffic(recent[name])} })
	return p, err
}
