package controls

import (
	"context"
	"strings"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/grants"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// SetOverride implements quotaledgerv1.ControlsServer.
func (s *Service) SetOverride(ctx context.Context, r *quotaledgerv1.OverrideRequest) (*quotaledgerv1.Override, error) {
	return s.setValue(ctx, r, policy.Override)
}

// setValue makes an override or a budget.
func (s *Service) setValue(ctx context.Context, r *quotaledgerv1.OverrideRequest, kind policy.ControlKind) (*quotaledgerv1.Override, error) {
	c, outcome, err := s.create(ctx, r, recipe{
		kind: kind,
		repeats: func(c policy.Control) bool {
			units, err := readValue(r.GetValue(), c.Currency)
			return err == nil && units == c.Units && s.sameAccount(r, c) && s.sameExpiry(r.GetExpiresAt(), c)
		},
		fill: func(d *draft) error {
			if err := s.checkPace(ctx, d); err != nil {
				return err
			}
			a, err := s.readAccount(r, d)
			if err != nil {
				return err
			}
			if d.Units, err = readValue(r.GetValue(), a.Limit.Currency); err != nil {
				return err
			}
			d.warnings = grants.Doubts("value", r.GetValue(), a.Limit.Currency)
			if d.Expires, d.lasts, err = s.expiry(r.GetExpiresAt(), d.Control); err != nil {
				return err
			}
			if other, found := s.twin(d.Control); found {
				d.warn("it replaces the %s %q, which does not return when this one stops", kind, other.ID)
			}
			if d.Control, err = s.History.CheckControl(d.Control); err == nil {
				s.warnOfOverage(d)
				s.warnOfUsage(ctx, d)
			}
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	answer := s.override(c, outcome)
	if answer.GetNote() != "" {
		outcome.Warnings = append(outcome.Warnings, answer.GetNote())
	}
	return answer, nil
}

func readValue(text, currency string) (int64, error) {
	text, err := convert.Name("value", text)
	if err != nil {
		return 0, err
	}
	if currency == "" {
		// ParseAmount would take a leading zero for octal.
		if strings.Trim(text, "0123456789_") != "" || len(text) > 1 && text[0] == '0' {
			return 0, convert.Invalid("value", "%q is not a whole number from 0 up, such as 500; the limit keeps its own window", text)
		}
	}
	units, err := grants.ParseAmount("value", text, currency)
	if err == nil && units < 0 {
		err = convert.Invalid("value", "is negative")
	}
	return units, err
}

// EndOverride implements quotaledgerv1.ControlsServer.
func (s *Service) EndOverride(ctx context.Context, r *quotaledgerv1.EndRequest) (*quotaledgerv1.Override, error) {
	c, outcome, err := s.end(ctx, r, policy.Override)
	if err != nil {
		return nil, err
	}
	return s.override(c, outcome), nil
}

// ListOverrides implements quotaledgerv1.ControlsServer.
func (s *Service) ListOverrides(ctx context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListOverridesResponse, error) {
	page, next, err := list(ctx, s, r, policy.Override, s.override)
	return &quotaledgerv1.ListOverridesResponse{Overrides: page, Next: next}, err
}

func (s *Service) override(c policy.Control, outcome *quotaledgerv1.Outcome) *quotaledgerv1.Override {
	return &quotaledgerv1.Override{
		Id: c.ID, Reason: c.Reason, Tenant: c.Tenant, Limit: c.Limit, Subject: convert.SubjectMap(c.Subject),
		Value: convert.Amount(c.Units, c.Currency), Currency: c.Currency, At: convert.Timestamp(c.At), ExpiresAt: convert.Timestamp(c.Expires),
		Actor: c.Actor, Status: statusOf(c, s.Now()), EndedAt: convert.Timestamp(c.Ended), EndedBy: c.EndedBy, EndReason: c.EndReason, Outcome: outcome,
		Note: s.note(c),
	}
}
