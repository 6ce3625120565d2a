package tables

import (
	"context"

	"quotaledger/policy"
)

// UsedTenants returns the tenants that have usage or a close. Unless only is empty, it looks at that tenant alone.
func (t Tables) UsedTenants(ctx context.Context, only string) (map[string]bool, error) {
	used := map[string]bool{}
	var tenant string
	err := t.db.Each(ctx, "read the tenants with usage", `
		SELECT DISTINCT tenant FROM tallies WHERE NOT shadow AND ($1 = '' OR tenant = $1)
		UNION DISTINCT SELECT tenant FROM postings WHERE $1 = '' OR tenant = $1`,
		[]any{only}, []any{&tenant}, func() error { used[tenant] = true; return nil })
	return used, err
}

// seenTenants selects those that meet a condition and have used a quota, or made a call that had a plan since `from`.
// Only the latest calls are read from `entries`, which is not in the order of tenants.
func seenTenants(where string) string {
	where = ` WHERE tenant != '' AND ` + where
	return `SELECT DISTINCT tenant FROM (SELECT DISTINCT tenant FROM tallies` + where + `
		UNION ALL SELECT DISTINCT tenant FROM daily_totals` + where + `
		UNION ALL SELECT DISTINCT tenant FROM postings` + where + `
		UNION ALL SELECT DISTINCT tenant FROM tenant_entries` + where + ` AND time >= ` + from + `
		UNION ALL SELECT DISTINCT tenant FROM entries` + where + ` AND time >= ` + to + ` - INTERVAL 1 DAY AND (allowed OR plan != '' OR kind != 'decision')) ORDER BY tenant`
}

// SeenTenants lists by name the tenants that have used a quota, or called since an instant, and whose names hold some text in any case.
func (t Tables) SeenTenants(ctx context.Context, part string, since, now policy.Instant, most int) ([]string, error) {
	return list(ctx, t, "search the tenants", seenTenants(`positionCaseInsensitiveUTF8(tenant, {part:String}) > 0`),
		between(policy.Window{Start: since, End: now}).With("part", part), Page{Rows: most}, intoName)
}

// SeenTenant reports whether SeenTenants has a name.
func (t Tables) SeenTenant(ctx context.Context, name string, since, now policy.Instant) (bool, error) {
	found, err := list(ctx, t, "look up the tenant", seenTenants(`tenant = {tenant:String}`),
		between(policy.Window{Start: since, End: now}).With("tenant", name), Page{Rows: 1}, intoName)
	return len(found) > 0, err
}
