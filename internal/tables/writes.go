package tables

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// WriteRecord is a step of a write, and where it came from.
type WriteRecord struct {
	*ledgerv1.Write
	// Offset is that of its batch in the tenants topic, which holds no other.
	Offset   int64
	SignedBy string
}

// InsertWrites stores rows of the views `writes` and `approvals`. No biller reads them, so they need no receipt.
func (t Tables) InsertWrites(ctx context.Context, records []WriteRecord) error {
	at := func(micros int64) time.Time { return policy.Instant(micros).Time() }
	rows := make([][]any, len(records))
	for i, w := range records {
		rows[i] = []any{
			w.GetTenant(), w.GetId(), w.Offset, w.GetKind(), w.GetDigest(), w.GetStatus(), w.GetDescription(), w.SignedBy, w.GetActor(), w.GetReason(),
			at(w.GetAskedUs()), w.GetWorth(), at(w.GetExpiresUs()), w.GetApprover(), w.GetApproverReason(), at(w.GetDecidedUs()),
		}
	}
	return t.db.Insert(ctx, `write_records (tenant, id, log_offset, kind, digest, status, description, signed_by, actor, reason,
		asked_at, worth, expires_at, approver, approver_reason, decided_at)`, rows)
}

// Write is a row of the view `writes`.
type Write struct {
	Kind           string    `json:"kind"`
	Description    string    `json:"description"`
	Status         string    `json:"status"`
	Actor          string    `json:"actor"`
	Reason         string    `json:"reason"`
	AskedAt        time.Time `json:"asked_at"`
	Worth          string    `json:"worth,omitempty"`
	Approver       string    `json:"approver,omitempty"`
	ApproverReason string    `json:"approver_reason,omitempty"`
	// EntryID is set for a row of the view `adjustments` that is an entry.
	EntryID string `json:"entry_id,omitempty"`
}

// WritesWithID returns the rows with an id in the views `writes`, `adjustments` and `tenants`, where a discount counts only if it is in neither.
// They are the tenant's, and those that name no tenant.
func (t Tables) WritesWithID(ctx context.Context, tenant, id string) ([]Write, error) {
	return chsql.All(ctx, t.db, "look up the write "+id, `
		SELECT * FROM (
			SELECT kind, description, status, actor, reason, asked_at, worth, approver, approver_reason, '' AS entry_id
			FROM writes WHERE tenant IN ($1, '') AND id = $2
			UNION ALL
			SELECT a.kind, concat(
					multiIf(limit_name = '', toString(amount), currency = '', toString(granted + usage), toString(ifNull(granted_amount + usage_amount, 0))),
					' ', if(currency = '', 'units', toString(currency)), if(limit_name = '', '', concat(' to ', limit_name)),
					', at ', toString(toDateTime(time, 'UTC')), ifNull(concat(', until ', toString(toDateTime(expires_at, 'UTC'))), ''),
					if(paid_currency = '', '', concat(', for ', toString(paid), ' ', paid_currency))),
				'recorded', toString(actor), reason, toDateTime64(recorded_at, 6, 'UTC'), '', '', '', decision_id
			FROM adjustments AS a WHERE tenant = $1 AND id = $2
			UNION ALL
			SELECT 'discount', concat(toString(toDecimal64(discount_millionths, 4) / 10000), '% from ', toString(toDateTime(time, 'UTC'))),
				'recorded', toString(actor), reason, toDateTime64(signed_at, 6, 'UTC'), '', '', '', ''
			FROM tenant_records FINAL WHERE tenant = $1 AND discount_id = $2 AND $2 NOT IN (SELECT id FROM write_records WHERE tenant = $1)
			UNION ALL
			SELECT 'tenant record', concat(arrayStringConcat(arrayFilter(part -> part != '', [`+recordParts+`]), ', '), ', from ', toString(toDateTime(time, 'UTC'))),
				'recorded', toString(actor), reason, toDateTime64(signed_at, 6, 'UTC'), '', '', '', ''
			FROM (SELECT * FROM tenant_records FINAL WHERE tenant = $1 AND id = $2 ORDER BY log_offset LIMIT 1)
		) ORDER BY asked_at`, []any{tenant, id}, func(w *Write) []any {
		return []any{&w.Kind, &w.Description, &w.Status, &w.Actor, &w.Reason, &w.AskedAt, &w.Worth, &w.Approver, &w.ApproverReason, &w.EntryID}
	})
}

// AdjustmentKey orders a tenant's adjustments. A lasting grant and its void differ only in their kind.
type AdjustmentKey struct {
	At       policy.Instant
	Kind, ID string
}

// Adjustment is a row of the view `adjustments`, with its account's subject.
type Adjustment struct {
	AdjustmentKey
	Limit, Subject   string
	Granted, Usage   int64
	Amount, Currency string
	// Expires is 0 unless the row is a lasting grant or its void.
	Expires            policy.Instant
	Paid, PaidCurrency string
	Actor, Reason      string
	entry              string
}

// AdjustmentsOf returns the first of a tenant's adjustments that come after a key.
func (t Tables) AdjustmentsOf(ctx context.Context, tenant string, after AdjustmentKey, most int) ([]Adjustment, error) {
	rows, err := chsql.All(ctx, t.db, "list adjustments", fmt.Sprintf(`
		SELECT toUnixTimestamp64Micro(time) AS micros, kind, id, toString(limit_name), granted, usage, toString(amount), toString(currency),
			toInt64(if(decision_id = '', ifNull(toUnixTimestamp64Micro(expires_at), %d), 0)), toString(paid), paid_currency, toString(actor), reason, decision_id
		FROM adjustments WHERE tenant = $1 AND (micros, kind, id) > ($2, $3, $4) ORDER BY micros, kind, id LIMIT %d`, int64(policy.Forever), most),
		[]any{tenant, int64(after.At), after.Kind, after.ID}, func(a *Adjustment) []any {
			return []any{
				(*int64)(&a.At), &a.Kind, &a.ID, &a.Limit, &a.Granted, &a.Usage, &a.Amount, &a.Currency,
				(*int64)(&a.Expires), &a.Paid, &a.PaidCurrency, &a.Actor, &a.Reason, &a.entry,
			}
		})
	var limits, entries []string
	for _, a := range rows {
		if a.Limit != "" {
			limits, entries = append(limits, a.Limit), append(entries, a.entry)
		}
	}
	if err != nil || len(limits) == 0 {
		return rows, err
	}
	var entry, grant, subject string
	return rows, t.db.Each(ctx, "read the accounts of adjustments", `
		SELECT concat(toString(stream), '-', toString(seq)) AS entry, '', subject FROM tallies
		WHERE tenant = $1 AND has($2, limit_name) AND subject != '' AND name != '' AND has($3, entry)
		UNION ALL
		SELECT '', id, argMin(subject, log_offset) FROM grant_records WHERE tenant = $1 GROUP BY id`,
		[]any{tenant, slices.Compact(slices.Sorted(slices.Values(limits))), entries}, []any{&entry, &grant, &subject}, func() error {
			for i := 0; i < len(rows) && subject != ""; i++ {
				if rows[i].entry == entry && (entry != "" || rows[i].ID == grant) {
					rows[i].Subject = subject
				}
			}
			return nil
		})
}
