package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
)

// selectChanges is everything that a person or a program changed, with who did.
const selectChanges = `
	SELECT published_at AS time, multiIf(verdict != '', 'verdict of the trial, as release', restores > 0, 'rollback, as release', 'release') AS kind, author AS actor, approver, '' AS tenant,
		version AS policy_version, '' AS detail, reason FROM releases
	UNION ALL
	SELECT signed_at, 'tenant record', if(t.actor = '', signed_by, concat(t.actor, ', with the key ', signed_by)), '', tenant, 0, concat('plan ', plan, ', ', status, ', from ', toString(toDateTime(t.time, 'UTC'))), reason
	FROM tenants AS t WHERE t.policy_version = 0
	UNION ALL
	SELECT recorded_at, a.kind, actor, '', tenant, 0,
		if(a.kind IN ('credit', 'debit'), concat(toString(amount), ' ', currency), concat(
			if(currency = '', concat(toString(granted + usage), ' units'), concat(toString(assumeNotNull(granted_amount + usage_amount)), ' ', currency)),
			' of ', limit_name, if(decision_id = '', concat(', with the id ', id), ''),
			ifNull(concat(', until ', toString(toDateTime(expires_at, 'UTC'))), ''),
			if({money:Bool} AND paid_currency != '', concat(', for ', toString(paid), ' ', paid_currency), ''))), reason
	FROM adjustments AS a
	UNION ALL
	SELECT starts_at, c.kind, actor, '', tenant, 0, concat(id, if(c.kind = 'block', concat(', on ', toString(match)), concat(', of ', limit_name,
			if(subject = '', '', concat(' for ', subject)), if(c.kind = 'reset', '', concat(' to ', ifNull(concat(toString(amount), ' ', currency), toString(units)))))),
			ifNull(concat(', until ', toString(toDateTime(expires_at, 'UTC'))), '')), reason
	FROM control_states AS c
	UNION ALL
	SELECT assumeNotNull(ended_at), concat('end of ', c.kind), ended_by, '', tenant, 0, id, end_reason FROM control_states AS c WHERE ended_at IS NOT NULL
	UNION ALL
	SELECT time, 'abandonment', actor, '', '', 0, concat('stream ', stream), reason FROM abandonments
	UNION ALL
	SELECT time, 'retirement', actor, '', '', 0, concat('region ', region), reason FROM retirement_records FINAL
	UNION ALL
	SELECT time, kind, actor, '', tenant, 0, detail, reason FROM actions`

// Change is one thing that a person or a program changed.
type Change struct {
	Time                          time.Time
	Kind, Actor, Approver, Tenant string
	// Version is 0 for anything but a release.
	Version        uint32
	Detail, Reason string
}

// Changes lists the changes to a tenant, or all changes if it is empty, latest first. Without
// withMoney it leaves out credits, debits and dismissed dead letters, whose reasons concern money, and what was paid for a grant.
func (t Tables) Changes(ctx context.Context, tenant string, withMoney bool, page Page) ([]Change, error) {
	return list(ctx, t, "read changes", `SELECT time, kind, actor, approver, tenant, policy_version, detail, reason FROM (`+selectChanges+`)
		WHERE ({tenant:String} = '' OR {tenant:String} = tenant) AND ({money:Bool} OR kind NOT IN ('credit', 'debit', 'dismissal')) ORDER BY time DESC, kind, tenant, detail`,
		chsql.Params{}.With("tenant", tenant).With("money", withMoney), page,
		func(c *Change) []any {
			return []any{&c.Time, &c.Kind, &c.Actor, &c.Approver, &c.Tenant, &c.Version, &c.Detail, &c.Reason}
		})
}
