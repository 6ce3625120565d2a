package books

import (
	"context"
	"fmt"

	"github.com/shopspring/decimal"

	"quotaledger/internal/balances"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// Adjustment is a top-up, a usage correction, a credit or a debit, as the ledger holds it.
type Adjustment struct {
	Tenant, ID    string
	At            policy.Instant
	Actor, Reason string
	Limit         string
	Grant, Usage  int64
	Amount        money.Amount
	// Currency is that of Amount, or of a limit on a money meter.
	Currency string
}

// String says what the adjustment does.
func (a Adjustment) String() string {
	switch {
	case a.Grant != 0:
		return fmt.Sprintf("a top-up of %s to %q", balances.Words(a.Grant, a.Currency), a.Limit)
	case a.Usage != 0 && a.Currency != "":
		return fmt.Sprintf("a correction of %s to what %q used", balances.Words(a.Usage, a.Currency), a.Limit)
	case a.Usage != 0:
		return fmt.Sprintf("a correction of %+d used units to %q", a.Usage, a.Limit)
	case a.Amount.Sign() < 0:
		return fmt.Sprintf("a credit of %s %s", a.Amount.Neg(), a.Currency)
	}
	return fmt.Sprintf("a debit of %s %s", a.Amount, a.Currency)
}

// Entered visits the tenants' credits and debits since an instant, oldest first.
func (b *Books) Entered(ctx context.Context, tenants []string, since policy.Instant, visit func(Adjustment)) error {
	ctx, err := withTenants(ctx, tenants)
	if err != nil {
		return err
	}
	return b.adjustments(ctx, ofWantedTenants+` AND amount != 0 AND time >= `+chsql.Instant(since), nil, visit)
}

// Adjustment returns a tenant's adjustment with that id, if the ledger has one.
func (b *Books) Adjustment(ctx context.Context, tenant, id string) (found *Adjustment, err error) {
	err = b.adjustments(ctx, `tenant = $1 AND id = $2`, []any{tenant, id}, func(a Adjustment) { found = &a })
	return found, err
}

// AdjustedSubject returns the subject of the account that a top-up or a usage correction went to.
func (b *Books) AdjustedSubject(ctx context.Context, a Adjustment) (subject string, found bool, err error) {
	err = b.db().Each(ctx, "read the account of an adjustment", `
		SELECT subject FROM tallies WHERE tenant = $1 AND limit_name = $2 AND name != ''
			AND concat(toString(stream), '-', toString(seq)) IN (SELECT decision_id FROM adjustments WHERE tenant = $1 AND id = $3)
		LIMIT 1`, []any{a.Tenant, a.Limit, a.ID}, []any{&subject}, func() error { found = true; return nil })
	return subject, found, err
}

// adjustments leaves out lasting grants and their voids, which are no entries.
func (b *Books) adjustments(ctx context.Context, where string, args []any, visit func(Adjustment)) error {
	var a Adjustment
	var amount decimal.Decimal
	return b.db().Each(ctx, "read adjustments", `
		SELECT tenant, id, toUnixTimestamp64Micro(time), actor, reason, limit_name, granted, usage, amount, currency
		FROM adjustments WHERE decision_id != '' AND `+where+` ORDER BY time, id`, args,
		[]any{&a.Tenant, &a.ID, (*int64)(&a.At), &a.Actor, &a.Reason, &a.Limit, &a.Grant, &a.Usage, &amount, &a.Currency},
		func() (err error) {
			if a.Amount, err = amountOf(amount, a.Currency); err == nil {
				visit(a)
			}
			return err
		})
}

func amountOf(stored decimal.Decimal, currency string) (money.Amount, error) {
	amount, err := money.Parse(stored.String())
	return amount.In(currency), err
}

func stored(amount money.Amount) decimal.Decimal { return decimal.RequireFromString(amount.String()) }
