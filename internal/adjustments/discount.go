package adjustments

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"time"

	"google.golang.org/protobuf/proto"

	"quotaledger/billing"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/refusal"
	"quotaledger/internal/tenants"
	"quotaledger/ledger/money"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// GiveDiscount implements the RPC.
func (s *Service) GiveDiscount(ctx context.Context, r *quotaledgerv1.DiscountRequest) (*quotaledgerv1.Correction, error) {
	return s.correct(ctx, func() (write, error) { return s.readDiscount(r) })
}

func (s *Service) readDiscount(asked *quotaledgerv1.DiscountRequest) (w write, err error) {
	w = write{kind: discount, id: asked.GetId(), reason: asked.GetReason(), dryRun: asked.GetDryRun()}
	r := proto.CloneOf(asked)
	if w.tenant, err = convert.Name("tenant", r.GetTenant()); err != nil {
		return w, err
	}
	if err := policy.ValidateField("discount", r.GetDiscount()); err != nil {
		return w, err
	}
	percent, err := policy.ParsePercent(r.GetDiscount())
	if err != nil {
		return w, convert.Invalid("discount", "%v", err)
	}
	calendar := convert.CalendarOf(s.History, w.tenant, s.now())
	at, err := calendar.Time("at", r.GetAt(), 0)
	if err != nil {
		return w, err
	}
	expires, err := calendar.Expiry("expires_at", r.GetExpiresAt(), policy.Forever)
	if err != nil {
		return w, err
	}
	r.Discount, r.At, r.ExpiresAt = percent.String(), convert.Exactly(at), convert.Exactly(expires)
	w.request, w.digest = r, digestOf(discount, int64(percent), at, expires)
	w.make = func(ctx context.Context, a *attempt) (made, error) { return s.giveDiscount(ctx, a, r) }
	return w, nil
}

func (s *Service) giveDiscount(ctx context.Context, a *attempt, r *quotaledgerv1.DiscountRequest) (made, error) {
	change, err := s.Biller.NewChange(ctx)
	if err != nil {
		return made{}, err
	}
	changes := tenants.Changes{History: s.History.Clone(), Now: s.now()}
	record, err := changes.Try(policy.TenantRecord{Tenant: a.tenant}, r.GetAt(), tenants.Discount{Percent: r.GetDiscount(), Expires: r.GetExpiresAt(), ID: a.id})
	if fault := fieldFault(err); fault != nil && fault.Field == "discount_id" {
		return made{}, refusal.IDTaken("%s", fault.Problem)
	} else if err != nil {
		return made{}, renamed(err, "discount_expires_at", "expires_at")
	}
	var gift gift
	if len(changes.Records) > 0 {
		if err := change.AddRecords(ctx, changes.Records...); err != nil {
			return made{}, err
		}
		if gift.effects, err = change.Effects(ctx); err != nil {
			return made{}, err
		}
		if gift.later, err = s.laterDiscount(ctx, changes.History, record); err != nil {
			return made{}, err
		}
	}
	result := made{description: describeDiscount(s.History, r, record), outcome: convert.Outcome(gift.effects, nil)}
	result.outcome.Repeat, result.outcome.Warnings = changes.RepeatsDiscount, append(changes.Warnings, change.Warnings...)
	if changes.RepeatsDiscount && a.record == nil {
		return result, nil // It came with a change to the tenant.
	}
	if admitted, err := a.admit(ctx, result.description, gift); err != nil || !admitted {
		return result, err
	}
	return result, s.publish(ctx, release.TenantBatch{Records: changes.Records, Signed: changes.Now, Actor: a.actor, Reason: a.reason})
}

func describeDiscount(h *policy.History, r *quotaledgerv1.DiscountRequest, record policy.TenantRecord) string {
	text := "a discount of " + r.GetDiscount()
	if r.GetAt() != "" {
		text += " from " + r.GetAt()
	}
	if next, found := tenants.Successor(h, record); found && record.Discount.ID != "" {
		return fmt.Sprintf("%s until %s, when %q takes its place", text, convert.Exactly(next.At), next.Discount.ID)
	}
	if r.GetExpiresAt() != convert.Never {
		return text + " until " + r.GetExpiresAt()
	}
	return text + ", until another takes its place"
}

// laterDiscount estimates what a discount takes off that its effects leave out: its first year from now, or from its
// start, at the larger of the tenant's last bill and its present one, or at its plan's fee if that is more. The
// effects have the whole fee of the period in which that year starts. The history has the record.
func (s *Service) laterDiscount(ctx context.Context, with *policy.History, r policy.TenantRecord) (worth, error) {
	if !s.Approvals.needed() {
		return nil, nil
	}
	const day = 24 * time.Hour
	now, daily := s.now(), worth{}
	for _, at := range []policy.Instant{s.History.Period(r.Tenant, now).Start - 1, now} {
		bill, err := s.Biller.Preview(ctx, r.Tenant, at)
		if errors.Is(err, billing.ErrNothingToBill) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("work out what the discount is worth: %w", err)
		}
		days := max(1, int64(bill.PeriodEnd.Sub(bill.PeriodStart).Round(day)/day))
		daily.raise(holding{r.Tenant, bill.Currency}, new(big.Rat).Quo(bill.Total.Rat(), big.NewRat(days, 1)))
	}
	later, start := worth{}, max(r.At, now)
	counted := with.Period(r.Tenant, start).End
	for at := start; at < min(start.Add(365*day), policy.Forever); at = at.Add(day) {
		span := with.SpanAt(r.Tenant, at)
		more := span.Discount.Percent - s.History.SpanAt(r.Tenant, at).Discount.Percent
		if more <= 0 {
			continue
		}
		h := holding{r.Tenant, span.Plan.Currency}
		fee := larger(ratOf(span.Plan.Fee), ratOf(span.Plan.Minimum))
		fee.Quo(fee, big.NewRat(int64(max(1, span.FullDays)), 1))
		base := new(big.Rat).Set(larger(fee, daily.of(h)))
		if at < counted {
			base.Sub(base, fee)
		}
		later.add(h, base.Mul(base, more.Rat()))
	}
	return later, nil
}

func ratOf(decimal interface{ Text(byte) string }) *big.Rat {
	amount, _ := money.Parse(decimal.Text('f')) // A policy's amounts are plain decimals.
	return amount.Rat()
}
