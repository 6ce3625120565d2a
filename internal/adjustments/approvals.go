package adjustments

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/refusal"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	maxPending          = 1000
	maxPendingPerTenant = 50
	// maxPendingBytes bounds one request, which every process that follows the tenants topic holds.
	maxPendingBytes = 64 << 10
)

// checkRoomToWait refuses another pending write where too many wait already.
func checkRoomToWait(records []*ledgerv1.Write, tenant string, now policy.Instant) error {
	all, own := 0, 0
	for _, record := range records {
		if statusOf(record, now) == pending {
			if all++; record.GetTenant() == tenant {
				own++
			}
		}
	}
	if all >= maxPending || own >= maxPendingPerTenant {
		return status.Errorf(codes.ResourceExhausted, "%d writes wait for approval, %d of them this tenant's, and the most are %d and %d; approve or reject some",
			all, own, maxPending, maxPendingPerTenant)
	}
	return nil
}

// ListApprovals implements the RPC.
func (s *Service) ListApprovals(ctx context.Context, r *quotaledgerv1.ListRequest) (*quotaledgerv1.ListApprovalsResponse, error) {
	if err := policy.ValidateField("tenant", r.GetTenant()); err != nil {
		return nil, err
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, err
	}
	tenant := policy.Normalize(r.GetTenant())
	records := slices.DeleteFunc(s.Follower.Writes(), func(w *ledgerv1.Write) bool { return w.GetWorth() == "" || tenant != "" && w.GetTenant() != tenant })
	page, next, err := convert.Page(r, records, func(w *ledgerv1.Write) string { return w.GetTenant() + "\x00" + w.GetId() })
	if err != nil {
		return nil, err
	}
	response := &quotaledgerv1.ListApprovalsResponse{Next: next}
	for _, record := range page {
		response.Approvals = append(response.Approvals, approvalOf(record, s.now()))
	}
	return response, nil
}

// Approve implements the RPC.
func (s *Service) Approve(ctx context.Context, r *quotaledgerv1.ApproveRequest) (*quotaledgerv1.Approval, error) {
	_, unnamed := convert.Name("id", r.GetId())
	if err := cmp.Or(unnamed, policy.ValidateField("tenant", r.GetTenant()), convert.Reason(r.GetReason())); err != nil {
		return nil, err
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, err
	}
	record := s.Follower.Write(policy.Normalize(r.GetTenant()), r.GetId())
	if record.GetWorth() == "" {
		return nil, refusal.NotFound("no write of tenant %q with the id %q has asked for approval; `approvals` lists those that have", r.GetTenant(), r.GetId())
	}
	a := &attempt{service: s, record: record, approver: access.Actor(ctx), approverReason: r.GetReason()}
	a.write = write{tenant: record.GetTenant(), id: record.GetId(), digest: record.GetDigest(), dryRun: r.GetDryRun()}
	outcome, err := &quotaledgerv1.Outcome{DryRun: a.dryRun}, error(nil)
	switch now := statusOf(record, s.now()); {
	case now == rejected && r.GetReject(), now == recorded && !r.GetReject():
		outcome.Repeat = true
	case r.GetReject() && now != pending:
		err = refusal.Conflict("%q is %s, so it cannot be rejected", a.id, now)
	case r.GetReject() && !a.dryRun:
		err = a.decide(ctx, rejected)
	case !r.GetReject():
		outcome, err = s.approve(ctx, a)
	}
	if err != nil {
		return nil, err
	}
	answer := approvalOf(s.Follower.Write(a.tenant, a.id), s.now())
	if answer.Outcome = outcome; record.GetApprover() != "" {
		decided := "approved"
		if record.GetStatus() == rejected {
			decided = "rejected"
		}
		outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("%s has %s %q already, and that decision stands", record.GetApprover(), decided, a.id))
	}
	return answer, nil
}

func (s *Service) approve(ctx context.Context, a *attempt) (*quotaledgerv1.Outcome, error) {
	if err := a.readRecord(); err != nil {
		return nil, err
	}
	switch {
	case a.record.GetStatus() == recorded:
		return &quotaledgerv1.Outcome{Repeat: true, DryRun: a.dryRun}, nil
	case a.record.GetStatus() == pending && access.SamePerson(a.record.GetActor(), a.approver):
		return nil, status.Errorf(codes.PermissionDenied, "%s asked for %q, so another person must approve it", a.approver, a.id)
	}
	w, err := s.reread(a.record)
	if err == nil {
		w.digest, w.dryRun = a.digest, a.dryRun
		a.write = w
		var done made
		if done, err = s.run(ctx, a); err == nil {
			return done.outcome, nil
		}
	}
	// The field is not one of this request's.
	if fault := fieldFault(err); fault != nil && fault.Field != "key" {
		return nil, refusal.Conflict("%q can no longer be made as it was asked for: %s", a.id, fault.Error())
	}
	return nil, err
}

// reread returns the write that a record holds.
func (s *Service) reread(record *ledgerv1.Write) (write, error) {
	switch record.GetKind() {
	case adjustment, callCorrection:
		return decoded(record, s.readAdjustment)
	case discount:
		return decoded(record, s.readDiscount)
	case void:
		return decoded(record, s.readVoid)
	case restatement:
		return decoded(record, s.readRestatement)
	}
	return write{}, refusal.Conflict("%q is a %q, which this release does not know", record.GetId(), record.GetKind())
}

func decoded[Request proto.Message](record *ledgerv1.Write, read func(Request) (write, error)) (write, error) {
	var none Request
	request := none.ProtoReflect().New().Interface().(Request)
	if err := proto.Unmarshal(record.GetRequest(), request); err != nil {
		return write{}, fmt.Errorf("the record of %q is corrupt: %w", record.GetId(), err)
	}
	return read(request)
}

func approvalOf(w *ledgerv1.Write, now policy.Instant) *quotaledgerv1.Approval {
	return &quotaledgerv1.Approval{
		Id: w.GetId(), Tenant: w.GetTenant(), Description: w.GetDescription(), Worth: w.GetWorth(), Status: statusOf(w, now),
		Actor: w.GetActor(), Reason: w.GetReason(), AskedAt: convert.Timestamp(policy.Instant(w.GetAskedUs())),
		ExpiresAt: convert.Timestamp(policy.Instant(w.GetExpiresUs())),
		Approver:  w.GetApprover(), ApproverReason: w.GetApproverReason(), DecidedAt: convert.Timestamp(policy.Instant(w.GetDecidedUs())),
	}
}
