package adjustments

import (
	"context"
	"errors"
	"fmt"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/grants"
	"quotaledger/internal/inforce"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// makeGrant makes a lasting grant.
func (s *Service) makeGrant(ctx context.Context, a *attempt, r adjusting) (made, error) {
	done, err := s.grants().Make(ctx, grants.Request{
		Tenant: a.tenant, ID: a.id, Limit: r.GetLimit(), Subject: r.subject, Amount: r.GetGrant(), At: r.at, Expires: r.expires, Paid: r.GetPaid(),
		Actor: a.actor, Reason: a.reason, Taken: a.checkRecords,
		Admit: func(done grants.Done) (bool, error) {
			return a.admit(ctx, grants.Describe(done.Grants[0]), gift{effects: done.Effects, credits: done.Credits})
		},
	})
	if err != nil {
		return made{}, renamed(err, "expires", "expires_at")
	}
	g := done.Grants[0]
	result := made{actor: g.Actor, outcome: convert.Outcome(done.Effects, done.Credits), adjustment: messageOfGrant(g)}
	result.outcome.Repeat, result.outcome.Warnings = done.Repeat, done.Warnings
	if g.Expires != policy.Forever {
		zone := convert.CalendarOf(s.History, g.Tenant, s.now()).Zone
		result.notes = []string{fmt.Sprintf("It covers usage before %s, the tenant's time.", g.Expires.Time().In(zone).Format("2006-01-02 15:04:05 MST"))}
	}
	if g.At < g.Made {
		result.enforce = &inforce.Write{Tenants: []string{g.Tenant}, Backdated: true}
	}
	return result, nil
}

func fieldFault(err error) *policy.FieldError {
	fault, _ := errors.AsType[*policy.FieldError](err)
	return fault
}

// renamed gives a field's fault the name that the field has in this service.
func renamed(err error, from, to string) error {
	if fault := fieldFault(err); fault != nil && fault.Field == from {
		return &policy.FieldError{Field: to, Problem: fault.Problem}
	}
	return err
}

func messageOfGrant(g policy.Grant) *quotaledgerv1.Adjustment {
	return &quotaledgerv1.Adjustment{
		Id: g.ID, Reason: g.Reason, Tenant: g.Tenant, Limit: g.Limit, Subject: convert.SubjectMap(g.Subject), Grant: convert.Amount(g.Units, g.Currency),
		At: convert.Timestamp(g.At), ExpiresAt: convert.Timestamp(g.Expires), Paid: g.Paid, Currency: g.Currency, PaidCurrency: g.PaidCurrency,
		Kind: "lasting grant", Actor: g.Actor, Status: recorded, Description: grants.Describe(g),
	}
}
