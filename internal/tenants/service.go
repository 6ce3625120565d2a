package tenants

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"quotaledger/billing"
	"quotaledger/internal/access"
	"quotaledger/internal/inforce"
	"quotaledger/internal/refusal"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	// pageSize keeps a page of the longest names under gRPC's default limit of 4 MiB.
	pageSize = 5000
	// kafkaWait is how long a call waits for Kafka before it is refused as unavailable.
	kafkaWait = 10 * time.Second
	// lateRecord is how far back a record may be dated where credits need a second person. It leaves time to pass on
	// a change that another system has timed.
	lateRecord = time.Hour
)

// Service is quotaledger.v1.Tenants.
type Service struct {
	quotaledgerv1.UnimplementedTenantsServer

	Log *release.Log
	// Key has the role tenants.
	Key release.Key
	// Follower feeds History.
	History  *policy.History
	Follower *release.Follower
	// Ledger is nil for a process without ClickHouse.
	Ledger *Ledger
	// Biller works out the amounts of a dry run. It is nil where Ledger is.
	Biller *billing.Biller
	// InForce follows a record that moves earlier usage. It may be nil.
	InForce inforce.Hook
	// SecondPerson says that large credits need approval. Only the Adjustments service can ask for it, so this one
	// then refuses the records that could give such a credit.
	SecondPerson bool
}

// Set implements the RPC.
func (s *Service) Set(ctx context.Context, change *quotaledgerv1.Tenant) (*quotaledgerv1.Tenant, error) {
	at, err := timeText("at", change.GetAt())
	if err != nil {
		return nil, err
	}
	discount := Discount{Percent: change.GetDiscount(), ID: change.GetDiscountId()}
	if discount.Expires, err = timeText("discount_expires_at", change.GetDiscountExpiresAt()); err != nil {
		return nil, err
	}
	if discount != (Discount{}) {
		if err := access.NeedMovesMoney(ctx, "a discount"); err != nil {
			return nil, err
		}
	}
	if err := policy.ValidateField("reason", change.GetReason()); err != nil {
		return nil, refused{err}
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, err
	}
	asked := policy.TenantRecord{
		Tenant: change.GetTenant(), Plan: change.GetPlan(), Status: policy.Status(change.GetStatus()),
		Timezone: change.GetTimezone(), BillingDay: int(change.GetBillingDay()), Home: change.GetHome(), ID: change.GetId(),
	}
	if change.GetDryRun() && asked == (policy.TenantRecord{Tenant: asked.Tenant}) && discount == (Discount{}) {
		return &quotaledgerv1.Tenant{Tenant: asked.Tenant, Outcome: &quotaledgerv1.Outcome{DryRun: true}}, nil
	}
	changes := Changes{History: s.History, Now: policy.InstantOf(time.Now()), Unused: s.Ledger.Unused(ctx)}
	record, err := changes.Add(asked, at, discount)
	if err == nil && len(changes.Records) > 0 {
		err = cmp.Or(s.checkDiscount(record), s.checkPast(&changes, record))
	}
	if err != nil {
		return nil, refused{err}
	}
	if change.GetDryRun() {
		return s.dryRun(ctx, &changes, record)
	}
	writing, cancel := context.WithTimeout(ctx, kafkaWait)
	defer cancel()
	batch := release.TenantBatch{Records: changes.Records, Signed: changes.Now, Actor: access.Actor(ctx), Reason: change.GetReason()}
	if err := s.Log.PublishBatch(writing, s.Key, batch); err != nil {
		return nil, refused{err}
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, err
	}
	if len(changes.Records) > 0 && record.ID != "" {
		if record, err = changes.Recheck(s.History); err != nil {
			return nil, refused{err}
		}
	}
	changes.AwaitInForce(ctx, s.InForce)
	changes.warnOfLesserOverrides(record)
	return changes.answer(record, new(quotaledgerv1.Outcome)), nil
}

// answer returns the tenant as of a record's time. The History must have the record.
func (c *Changes) answer(record policy.TenantRecord, outcome *quotaledgerv1.Outcome) *quotaledgerv1.Tenant {
	state, _ := c.History.Tenant(record.Tenant, record.At)
	answer := message(state)
	outcome.Repeat, outcome.Warnings = len(c.Records) == 0, c.Warnings
	answer.Id, answer.Outcome, answer.Warnings = record.ID, outcome, c.Warnings
	if start, waits := c.History.CalendarStart(record); waits {
		answer.CalendarStartsAt = timestamppb.New(start.Time())
	}
	return answer
}

// checkDiscount refuses a new record's discount if it may need approval, or if another signed write has its id.
func (s *Service) checkDiscount(r policy.TenantRecord) error {
	d := r.Discount
	if state, _ := s.History.Tenant(r.Tenant, r.At); d.ID == "" || state.Discount == d {
		return nil
	}
	if s.SecondPerson && d.Percent > 0 {
		return &policy.FieldError{Field: "discount", Problem: "may need a second person on this server, so send it to POST /v1/discounts"}
	}
	if s.Follower.Write(r.Tenant, d.ID) != nil || slices.ContainsFunc(s.History.Grants(r.Tenant), func(g policy.Grant) bool { return g.ID == d.ID }) {
		return &policy.FieldError{Field: "discount_id", Problem: "is the id of another of the tenant's writes"}
	}
	return nil
}

// checkPast refuses a new record that could lower past bills by any amount, where that needs a second person.
func (s *Service) checkPast(c *Changes, r policy.TenantRecord) error {
	billed := r.Plan != "" || r.Status != "" || r.Timezone != "" || r.BillingDay != 0
	if !s.SecondPerson || !billed || r.At >= c.Now.Add(-lateRecord) {
		return nil
	}
	// A newcomer has no bill to lower, unless it has used the default plan.
	if slices.Contains(c.newcomers, r.Tenant) && (c.planless[r.Tenant] || c.Unused(r.Tenant)) {
		return nil
	}
	return &policy.FieldError{Field: "at", Problem: "is over an hour ago, and on this server a credit may need a second person; " +
		"make the change from now and have finance credit the difference (Credit the bill in the console, or POST /v1/adjustments), " +
		"or have an operator run `tenant set --at` on the stores"}
}

// timeText returns "" for a time that is not given.
func timeText(field string, t *timestamppb.Timestamp) (string, error) {
	switch {
	case t == nil:
		return "", nil
	case t.CheckValid() != nil:
		return "", refused{&policy.FieldError{Field: field, Problem: "is not a time"}}
	}
	return t.AsTime().Format(time.RFC3339Nano), nil
}

// Get implements the RPC.
func (s *Service) Get(ctx context.Context, request *quotaledgerv1.GetTenantRequest) (*quotaledgerv1.GetTenantResponse, error) {
	if err := (policy.TenantRecord{Tenant: request.GetTenant()}).Validate(); err != nil {
		return nil, refused{err}
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, err
	}
	response := new(quotaledgerv1.GetTenantResponse)
	for _, r := range s.History.Records(request.GetTenant()) {
		m := message(r)
		if _, isTenant := access.OwnTenant(ctx); !isTenant {
			m.Actor, m.Reason = s.Follower.Author(r)
		}
		response.Records = append(response.Records, m)
	}
	if len(response.Records) == 0 {
		return nil, status.Errorf(codes.NotFound, "tenant %q has no record", request.GetTenant())
	}
	if state, found := s.History.Tenant(request.GetTenant(), policy.InstantOf(time.Now())); found {
		response.Current = message(state)
	}
	return response, nil
}

// List implements the RPC.
func (s *Service) List(ctx context.Context, request *quotaledgerv1.ListTenantsRequest) (*quotaledgerv1.ListTenantsResponse, error) {
	if err := s.catchUp(ctx); err != nil {
		return nil, err
	}
	names, now := s.History.Tenants(), policy.InstantOf(time.Now())
	first, _ := slices.BinarySearch(names, request.GetAfter()+"\x00")
	response := new(quotaledgerv1.ListTenantsResponse)
	if names = names[first:]; len(names) > pageSize {
		names, response.Next = names[:pageSize], names[pageSize-1]
	}
	for _, name := range names {
		if state, found := s.History.Tenant(name, now); found {
			response.Tenants = append(response.Tenants, message(state))
		}
	}
	return response, nil
}

func (s *Service) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaWait)
	defer cancel()
	if err := s.Follower.CatchUp(ctx); err != nil {
		return refused{err}
	}
	return nil
}

func message(r policy.TenantRecord) *quotaledgerv1.Tenant {
	m := &quotaledgerv1.Tenant{
		Tenant: r.Tenant, Plan: r.Plan, Status: string(r.Status), Timezone: r.Timezone,
		BillingDay: int32(r.BillingDay), Home: r.Home, At: timestamppb.New(r.At.Time()), Id: r.ID,
	}
	if r.Discount.ID != "" {
		m.Discount, m.DiscountId = r.Discount.Percent.String(), r.Discount.ID
	}
	if r.Discount.Expires != 0 {
		m.DiscountExpiresAt = timestamppb.New(r.Discount.Expires.Time())
	}
	return m
}

// refused is the caller's fault if it names a field or a taken id. Otherwise the call may be tried again later.
type refused struct{ error }

func (r refused) Unwrap() error { return r.error }

// GRPCStatus is how the gRPC server learns the error's code.
func (r refused) GRPCStatus() *status.Status {
	if _, ok := errors.AsType[*policy.FieldError](r.error); ok {
		return status.New(codes.InvalidArgument, r.Error())
	}
	if errors.Is(r.error, refusal.ErrIDTaken) {
		return status.New(codes.AlreadyExists, r.Error())
	}
	return status.New(codes.Unavailable, r.Error())
}
