package controls

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/credit"
	"quotaledger/internal/refusal"
	"quotaledger/ledger"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	// recorderWait is how long a reset waits for the ledger to have the calls that came before it.
	recorderWait = 4 * time.Second
	recorderPoll = 100 * time.Millisecond
)

// ResetLimit implements quotaledgerv1.ControlsServer.
func (s *Service) ResetLimit(ctx context.Context, r *quotaledgerv1.ResetRequest) (*quotaledgerv1.Reset, error) {
	c, outcome, err := s.create(ctx, r, recipe{
		kind:    policy.Reset,
		repeats: func(c policy.Control) bool { return s.sameAccount(r, c) },
		fill: func(d *draft) error {
			a, err := s.readAccount(r, d)
			if err != nil {
				return err
			}
			var u usage
			if a.Limit.Kind == policy.Quota {
				if err := access.NeedMovesMoney(ctx, "the reset of a quota"); err != nil {
					return err
				}
				if u, err = s.used(ctx, d, a); err != nil {
					return err
				}
				if d.Units = max(0, u.used-u.credited); u.used <= 0 {
					d.warn("the account has used nothing in this window, so it gets nothing back")
				}
			}
			if d.Control, err = s.History.CheckControl(d.Control); err != nil {
				return err
			}
			if d.Units < u.used {
				d.warn("the account has used %s in this window, and gets %s back, since a reset returns no credit; grant credit to admit more",
					amountText(u.used, d.Currency), amountText(d.Units, d.Currency))
			}
			if s.warnOfRoom(d, a); s.NeedsSecondPerson == nil {
				return nil
			}
			if worth := s.NeedsSecondPerson(s.History, d.Control); worth != "" {
				return refusal.Conflict("this reset gives away %s, which needs a second person; ask for a top-up with `adjust --grant` or POST /v1/adjustments", worth)
			}
			return nil
		},
	})
	if err != nil {
		return nil, err
	}
	return s.reset(c, outcome), nil
}

// usage is what an account has used in a window, and the part of it that credit is known to have covered.
type usage struct{ used, credited int64 }

// used returns what a quota's account has used in its window. The ledger is asked
// first, since a counter also holds leases that are not spent yet, and only one region's usage.
func (s *Service) used(ctx context.Context, d *draft, a policy.Applied) (usage, error) {
	account := ledger.AccountWindow{Account: ledger.Account{Tenant: d.Tenant, Limit: d.Limit, Subject: d.Subject}, Window: a.Window}
	recorded, complete, noLedger := s.recorded(ctx, account, d.At)
	if complete {
		return recorded, nil
	}
	counted, noRedis := s.counted(ctx, account, a.Limit, d.At)
	switch {
	case noRedis == nil:
		d.warn("the ledger is behind or away, so what was used is Redis's count, which includes units that enforcers hold in leases")
		return usage{used: counted}, nil
	case noLedger == nil:
		d.warn("the ledger is behind, so the latest usage gets no room back")
		return recorded, nil
	}
	return usage{}, fmt.Errorf("cannot learn what the account has used: %w", errors.Join(noLedger, noRedis))
}

// recorded returns an account's usage in the ledger, and whether that has all calls up to an instant.
func (s *Service) recorded(ctx context.Context, account ledger.AccountWindow, upTo policy.Instant) (u usage, complete bool, err error) {
	if s.Ledger == nil {
		return u, false, errNoLedger
	}
	ctx, cancel := context.WithTimeout(ctx, recorderWait+ledgerWait)
	defer cancel()
	if s.Counters != nil {
		// The watermark of a region that rests would not come in time. A Redis that is away must not delay the ledger's answer.
		go func() { _ = s.Counters.Wake(ctx) }()
	}
	for range recorderWait / recorderPoll {
		mark, err := s.Ledger.CompleteUpTo(ctx)
		if err != nil {
			return u, false, err
		}
		// With no watermark, no recorder has ever run.
		if complete = mark >= upTo; complete || mark == 0 {
			break
		}
		select {
		case <-ctx.Done():
		case <-time.After(recorderPoll):
		}
	}
	if credit.Applies(s.History, account.Account) {
		balance, err := s.balance(ctx, account.Account, upTo)
		if err != nil {
			return u, false, err
		}
		window := balance.Statement(account.Window)
		return usage{window.Used, window.Credited}, complete, nil
	}
	parts, err := s.Ledger.Usage(ctx, []ledger.AccountWindow{account})
	if err != nil {
		return u, false, err
	}
	for _, part := range parts[0] {
		u.used += part.Used
	}
	return u, complete, nil
}

// counted returns an account's usage in Redis, if this region's has all of it.
func (s *Service) counted(ctx context.Context, account ledger.AccountWindow, l *policy.Limit, at policy.Instant) (int64, error) {
	if s.Counters == nil {
		return 0, errors.New("no Redis is configured")
	}
	if l.Scope == policy.ScopeLocal || len(s.History.At(at).Policy.Regions) > 1 {
		return 0, errors.New("no one Redis has all the usage of this quota")
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerWait)
	defer cancel()
	if proven, err := s.Counters.Proven(ctx); err != nil {
		return 0, err
	} else if !proven {
		return 0, errors.New("the counts in Redis are not proven")
	}
	states, err := s.Counters.Read(ctx, []ledger.AccountWindow{account})
	if err != nil {
		return 0, err
	}
	return states[0].Used(), nil
}

// ListResets implements quotaledgerv1.ControlsServer.
func (s *Service) ListResets(ctx context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListResetsResponse, error) {
	page, next, err := list(ctx, s, r, policy.Reset, s.reset)
	return &quotaledgerv1.ListResetsResponse{Resets: page, Next: next}, err
}

func (s *Service) reset(c policy.Control, outcome *quotaledgerv1.Outcome) *quotaledgerv1.Reset {
	reset := &quotaledgerv1.Reset{
		Id: c.ID, Reason: c.Reason, Tenant: c.Tenant, Limit: c.Limit, Subject: convert.SubjectMap(c.Subject),
		At: convert.Timestamp(c.At), Actor: c.Actor, Outcome: outcome,
	}
	if _, isQuota := s.History.Quota(c.Tenant, c.Limit, c.At); isQuota {
		reset.Room, reset.Currency = convert.Amount(c.Units, c.Currency), c.Currency
	}
	return reset
}
