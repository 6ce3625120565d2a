package console

import "time"

// selectChanges is everything that a person or a program changed, with who did.
const selectChanges = `
	SELECT published_at AS time, multiIf(verdict != '', 'verdict of the trial, as release', restores > 0, 'rollback, as release', 'release') AS kind, author AS actor, approver, '' AS tenant,
		version AS policy_version, '' AS detail, reason FROM releases
	UNION ALL
	SELECT signed_at, 'tenant record', if(t.actor = '', signed_by, concat(t.actor, ', with the key ', signed_by)), '', tenant, 0, concat('plan ', plan, ', ', status, ', from ', toString(toDateTime(t.time, 'UTC'))), ''
	FROM tenants AS t WHERE t.policy_version = 0
	UNION ALL
	SELECT recorded_at, a.kind, actor, '', tenant, 0,
		if(a.kind IN ('credit', 'debit'), concat(toString(amount), ' ', currency), concat(toString(granted + usage), ' units of ', limit_name)), reason
	FROM adjustments AS a
	UNION ALL
	SELECT time, 'abandonment', actor, '', '', 0, concat('stream ', stream), reason FROM abandonments
	UNION ALL
	SELECT time, 'retirement', actor, '', '', 0, concat('region ', region), reason FROM retirement_records FINAL
	UNION ALL
	SELECT time, kind, actor, '', tenant, 0, detail, reason FROM actions`

type change struct {
	Time     time.Time `ch:"time"`
	Kind     string    `ch:"kind"`
	Actor    string    `ch:"actor"`
	Approver string    `ch:"approver"`
	Tenant   string    `ch:"tenant"`
	Version  uint32    `ch:"policy_version"`
	Detail   string    `ch:"detail"`
	Reason   string    `ch:"reason"`
}

type changesPage struct {
	Tenant string
	listing[change]
}

func (c *console) changes(v *visit) (p changesPage, err error) {
	p.Tenant = v.tenant()
	// Why a credit was given, or how a dead letter was settled, is a matter of money.
	p.listing, err = selectPage[change](v, c.Store, `SELECT * FROM (`+selectChanges+`)
		WHERE {tenant:String} IN ('', tenant) AND ({money:Bool} OR kind NOT IN ('credit', 'debit', 'dismissal')) ORDER BY time DESC, kind, tenant, detail`,
		params{}.with("tenant", p.Tenant).with("money", v.caller.May("GET /console/periods")))
	return p, err
}
