package adjustments

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/grants"
	"quotaledger/internal/refusal"
	"quotaledger/ledger/money"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// The statuses of a write. No record has expired: a pending one reads so once its time is up.
const (
	pending  = "pending"
	begun    = "begun"
	rejected = "rejected"
	recorded = "recorded"
	expired  = "expired"
)

func statusOf(record *ledgerv1.Write, now policy.Instant) string {
	if record.GetStatus() == pending && policy.Instant(record.GetExpiresUs()) <= now {
		return expired
	}
	return record.GetStatus()
}

// attempt is one call's try at a write.
type attempt struct {
	service *Service
	write
	// actor is the name under which the write is made.
	actor string
	// approver and approverReason are set if the call is an approval.
	approver, approverReason string
	// commit keeps the caller's leaving from stopping the attempt.
	commit func() bool

	// record is the write's own, if it has one.
	record *ledgerv1.Write
	// worth is set once the write is known to wait for a second person.
	worth string
}

func (a *attempt) run(ctx context.Context) (made, error) {
	s := a.service
	if err := a.readRecord(); err != nil {
		return made{}, err
	}
	repeat := a.record.GetStatus() == recorded || a.record.GetStatus() == pending && a.approver == ""
	if a.record != nil {
		a.actor, a.reason = actorOf(a.record), a.record.GetReason()
	}
	if a.record.GetStatus() == pending && a.approver != "" {
		a.actor = actorOf(&ledgerv1.Write{Actor: a.actor, Approver: a.approver})
	}
	// A void that ran again would take out a corrected row that has since used an id. An adjustment finds itself.
	if a.record.GetStatus() == recorded && a.kind != adjustment {
		done := made{status: recorded, actor: a.actor, description: a.record.GetDescription(), outcome: &quotaledgerv1.Outcome{Repeat: true, DryRun: a.dryRun}}
		if a.kind != discount {
			done.enforce = backdated(a.tenant)
		}
		return done, nil
	}
	behind, err := s.awaitRecorders(ctx)
	if err != nil {
		return made{}, err
	}
	done, err := a.make(ctx, a)
	if err != nil {
		return made{}, err
	}
	done.status, done.actor = recorded, cmp.Or(done.actor, a.actor)
	done.outcome.Repeat, done.outcome.DryRun = done.outcome.GetRepeat() || repeat, a.dryRun
	done.outcome.Warnings = slices.Concat(behind, done.outcome.GetWarnings(), s.warnOfNegativeTotals(done.outcome))
	if a.worth != "" {
		done.status = pending
		done.notes = append(done.notes, fmt.Sprintf("It gives away %s, so it needs a second person.", a.worth))
	} else if a.record != nil && a.record.GetStatus() != recorded && !a.dryRun {
		finished := proto.CloneOf(a.record)
		finished.Status, finished.Request = recorded, nil
		err = a.append(ctx, finished)
	}
	return done, err
}

// warnOfNegativeTotals names the first few periods that a write lowers to less than 0.
func (s *Service) warnOfNegativeTotals(outcome *quotaledgerv1.Outcome) (warnings []string) {
	const most = 20
	for _, e := range outcome.GetEffects() {
		before, _ := money.Parse(e.GetBefore()) // convert.Outcome wrote both.
		after, _ := money.Parse(e.GetAfter())
		if after.Sign() >= 0 || after.Sub(before).Sign() >= 0 {
			continue
		}
		if len(warnings) == most {
			return append(warnings, "more periods have a total below 0")
		}
		period := s.History.Period(e.GetTenant(), convert.InstantOr(e.GetPeriodStart(), 0))
		warnings = append(warnings, fmt.Sprintf("this leaves tenant %q with a total below 0, of %s %s, for %s", e.GetTenant(), e.GetAfter(), e.GetCurrency(), describePeriod(period)))
	}
	return warnings
}

// readRecord finds the write's own record. It refuses a write that was rejected or has expired.
func (a *attempt) readRecord() error {
	record := a.service.Follower.Write(a.tenant, a.id)
	if record.GetDigest() != a.digest {
		return nil
	}
	switch a.record = record; statusOf(record, a.service.now()) {
	case rejected:
		return refusal.Conflict("%q was rejected by %s: %q; to ask again, "+refusal.AnotherID, a.id, record.GetApprover(), record.GetApproverReason())
	case expired:
		return refusal.Conflict("nobody approved %q before it expired at %s; to ask again, "+refusal.AnotherID, a.id, policy.Instant(record.GetExpiresUs()))
	}
	return nil
}

// admit decides whether a write that has passed its own checks is made now. It takes the write's id if it must.
func (a *attempt) admit(ctx context.Context, description string, gift gift) (bool, error) {
	if a.record == nil {
		if err := a.open(ctx, description, gift); err != nil || a.dryRun {
			return false, err
		}
	}
	if a.worth = ""; a.record.GetStatus() == pending && a.approver == "" {
		a.worth = a.record.GetWorth()
		return false, nil
	}
	if a.dryRun || a.record.GetStatus() == recorded {
		return false, nil
	}
	a.commit()
	if a.record.GetStatus() == pending {
		if err := a.decide(ctx, begun); err != nil {
			return false, err
		}
	}
	if a.kind == adjustment {
		return true, nil
	}
	// Of this write and an adjustment that did not find each other before, at least one now finds the other.
	err := a.checkID(ctx)
	return err == nil, err
}

// open gives a new write its record, unless it is an adjustment that needs nobody else.
func (a *attempt) open(ctx context.Context, description string, gift gift) (err error) {
	s, now := a.service, a.service.now()
	record := &ledgerv1.Write{
		Tenant: a.tenant, Id: a.id, Kind: a.kind, Digest: a.digest, Status: begun, Description: description, Actor: a.actor, Reason: a.reason, AskedUs: int64(now),
	}
	if a.kind != adjustment {
		if err := a.checkID(ctx); err != nil {
			return err
		}
	}
	if a.worth = s.Approvals.exceededBy(s.History, now, gift); a.worth != "" {
		record.Status, record.Worth, record.ExpiresUs = pending, a.worth, int64(now.Add(s.Approvals.ExpireAfter))
		if record.Request, err = proto.Marshal(a.request); err != nil {
			return err
		}
		if len(record.GetRequest()) > maxPendingBytes {
			return convert.Invalid("ids", "are more than the %d bytes that can wait for approval; send them in parts", maxPendingBytes)
		}
		if err := checkRoomToWait(s.Follower.Writes(), a.tenant, now); err != nil {
			return err
		}
	}
	if a.dryRun || a.id == "" || a.kind == adjustment && a.worth == "" {
		return nil
	}
	return a.append(ctx, record)
}

// decide approves or rejects the pending write. Of two decisions at the same time, the first in the log counts.
func (a *attempt) decide(ctx context.Context, status string) error {
	decided := proto.CloneOf(a.record)
	decided.Status, decided.Approver, decided.ApproverReason, decided.DecidedUs = status, a.approver, a.approverReason, int64(a.service.now())
	if status == rejected {
		decided.Request = nil
	}
	if err := a.publish(ctx, decided); err != nil {
		return err
	}
	if a.record = a.service.Follower.Write(a.tenant, a.id); a.record.GetApprover() != a.approver || (a.record.GetStatus() == rejected) != (status == rejected) {
		return refusal.Conflict("%s decided on %q at the same time, and it is now %s", a.record.GetApprover(), a.id, a.record.GetStatus())
	}
	return nil
}

func (a *attempt) publish(ctx context.Context, record *ledgerv1.Write) error {
	s := a.service
	if err := s.publish(ctx, release.TenantBatch{Write: record, Signed: s.now(), Actor: cmp.Or(a.approver, record.GetActor())}); err != nil {
		return err
	}
	return s.catchUp(ctx)
}

// append publishes a record, and reads back the one that counts.
func (a *attempt) append(ctx context.Context, record *ledgerv1.Write) error {
	if err := a.publish(ctx, record); err != nil {
		return err
	}
	if err := a.readRecord(); err != nil || a.record != nil {
		return err
	}
	return cmp.Or(a.checkRecords(), fmt.Errorf("the record of %q was written and then ignored: is its key among keys.trusted?", a.id))
}

// checkRecords refuses an id that another write's record has, or a discount.
func (a *attempt) checkRecords() error {
	s := a.service
	if other := s.Follower.Write(a.tenant, a.id); other != nil && other.GetDigest() != a.digest {
		return refusal.IDTaken("the id %q is that of %s, by %s", a.id, other.GetDescription(), other.GetActor())
	}
	named := func(r policy.TenantRecord) bool { return r.Discount.ID == policy.Normalize(a.id) }
	if a.kind != discount && slices.ContainsFunc(s.History.Records(a.tenant), named) {
		return refusal.IDTaken("the id %q is that of a discount", a.id)
	}
	return nil
}

// checkID is checkRecords for a write that is no adjustment, and so has not looked among those.
func (a *attempt) checkID(ctx context.Context) error {
	if a.id == "" {
		return nil
	}
	if err := a.checkRecords(); err != nil || a.tenant == "" {
		return err
	}
	if g, found := grants.Find(a.service.History, a.tenant, a.id); found {
		return refusal.IDTaken("the id %q is that of %s, by %s", a.id, grants.Describe(g), g.Actor)
	}
	return a.service.grants().CheckAdjustments(ctx, a.tenant, a.id)
}
