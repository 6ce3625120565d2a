package door

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/queue"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// checkAPI is the service quotaledger.v1.Enforcer.
type checkAPI struct {
	*Doors
	counts *doorCounts
}

// service stands in for the generated description, whose handlers cannot return encoded answers.
func (api *checkAPI) service() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: quotaledgerv1.Enforcer_ServiceDesc.ServiceName,
		Metadata:    quotaledgerv1.Enforcer_ServiceDesc.Metadata,
		Methods: []grpc.MethodDesc{
			unary(api.requests, quotaledgerv1.Enforcer_Check_FullMethodName, api.Check),
			unary(api.requests, quotaledgerv1.Enforcer_CheckBatch_FullMethodName, api.CheckBatch),
			unary(api.requests, quotaledgerv1.Enforcer_Settle_FullMethodName, api.Settle),
			unary(api.requests, quotaledgerv1.Enforcer_Usage_FullMethodName, api.Usage),
		},
		Streams: []grpc.StreamDesc{{StreamName: "CheckStream", Handler: api.CheckStream, ServerStreams: true, ClientStreams: true}},
	}
}

// scratch is the memory that one request needs only until it is answered.
type scratch struct {
	checks   []enforcer.Check
	memories []checkMemory
	answers  []enforcer.Answer
	headers  headers
	out      writer
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// newScratch has room for n checks. Its answers keep their slices from earlier requests.
func newScratch(n int) *scratch {
	s := scratches.Get().(*scratch)
	s.checks = slices.Grow(s.checks[:0], n)[:n]
	s.memories = slices.Grow(s.memories[:0], n)[:n]
	s.answers = slices.Grow(s.answers[:0], n)[:n]
	s.out = s.out[:0]
	return s
}

func (s *scratch) release() {
	clear(s.checks)
	scratches.Put(s)
}

func (api *checkAPI) Check(ctx context.Context, request *undecoded) (encoded, error) {
	start := time.Now()
	permit, admitted := api.admission.acquire(ctx, 1, start)
	defer api.admission.release(permit)
	s := newScratch(1)
	defer s.release()
	var malformed bool
	if readCheck(reader{unread: string(*request), malformed: &malformed}, &s.checks[0], &s.memories[0]); malformed {
		return nil, api.counts.failed(invalid("request", "is not a CheckRequest"))
	}
	if api.shedder.lateness(ctx, start, admitted).sheds(&s.checks[0].Options) {
		shed(&s.answers[0], 0)
	} else if err := api.decide(ctx, &s.checks[0], &s.answers[0]); err != nil {
		return nil, api.counts.failed(err)
	}
	api.counts.decided(&s.checks[0].Request, &s.answers[0])
	api.counts.took(start)
	api.writeAnswer(s, &s.answers[0], true)
	return bytes.Clone(s.out), nil
}

func (api *checkAPI) CheckBatch(ctx context.Context, request *undecoded) (encoded, error) {
	return api.checkBatch(ctx, *request, true)
}

func (api *checkAPI) checkBatch(ctx context.Context, request undecoded, mayShed bool) (encoded, error) {
	start := time.Now()
	var malformed bool
	batch := reader{unread: string(request), malformed: &malformed}
	checks, omitHeaders := readBatchHead(batch)
	if checks > enforcer.MaxBatch {
		return nil, api.counts.failed(invalid("checks", fmt.Sprintf("there are more than %d; send smaller batches", enforcer.MaxBatch)))
	}
	permit, admitted := api.admission.acquire(ctx, checks, start)
	// The permit is released early if a check waits in a limit's queue, so that the batch does not keep other tenants out.
	release := sync.OnceFunc(func() { api.admission.release(permit) })
	defer release()
	ctx = queue.WithNotice(ctx, release)
	s := newScratch(checks)
	defer s.release()
	if s.readBatch(batch); malformed {
		return nil, api.counts.failed(invalid("request", "is not a CheckBatchRequest"))
	}
	var late lateness
	if mayShed {
		late = api.shedder.lateness(ctx, start, admitted)
	}
	spans := api.startSpans(ctx, s.checks)
	err := api.decideBatch(ctx, late, s.checks, s.answers)
	for i, span := range spans {
		endSpan(span, s.checks[i].Tenant, s.checks[i].TraceID, &s.answers[i], err)
	}
	if err != nil {
		return nil, api.counts.failed(err)
	}
	for i := range s.answers {
		const results = 1
		api.counts.decided(&s.checks[i].Request, &s.answers[i])
		result := s.out.open(results)
		api.writeAnswer(s, &s.answers[i], !omitHeaders)
		s.out.close(result)
	}
	api.counts.took(start)
	return bytes.Clone(s.out), nil
}

func (api *checkAPI) CheckStream(_ any, stream grpc.ServerStream) error {
	for {
		var batch undecoded
		err := stream.RecvMsg(&batch)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		// A stream is never shed: it has one batch under way, and flow control holds back the rest.
		results, err := api.checkBatch(stream.Context(), batch, false)
		if err != nil {
			return err
		}
		if err := stream.SendMsg(results); err != nil {
			return err
		}
	}
}

// writeAnswer appends the fields of a CheckResponse to s.out.
func (api *checkAPI) writeAnswer(s *scratch, a *enforcer.Answer, withHeaders bool) {
	const allowed, reason, id, policyVersion, degraded, retryAfter, ticket, limits, headers, deniedBy, detail, repeat = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12
	w := &s.out
	w.flag(allowed, a.Allowed)
	w.text(reason, string(a.Reason))
	w.decisionID(id, a)
	w.number(policyVersion, uint64(a.PolicyVersion))
	w.flag(degraded, a.Degraded)
	w.duration(retryAfter, a.RetryAfter)
	w.text(ticket, a.Ticket)
	w.text(deniedBy, a.DeniedBy)
	w.text(detail, a.Detail)
	w.flag(repeat, a.Repeat)
	for i := range a.Limits {
		if l := &a.Limits[i]; l.Limit.Mode != policy.Shadow && !hidesNumbers(a) {
			const name, limit, remaining, reset, currency, limitAmount, remainingAmount = 1, 2, 3, 4, 5, 6, 7
			status := w.open(limits)
			w.text(name, l.Limit.Name)
			w.number(limit, uint64(l.Max))
			w.number(remaining, uint64(l.Remaining))
			w.duration(reset, l.Reset)
			if w.text(currency, l.Limit.Currency); l.Limit.Currency != "" && !l.Limit.IsUnbounded(l.Max) {
				w.amount(limitAmount, l.Limit, l.Max)
				w.amount(remainingAmount, l.Limit, l.Remaining)
			}
			w.close(status)
		}
	}
	if withHeaders {
		s.headers.build(a, api.options.LegacyHeaders)
		for _, field := range s.headers.fields {
			w.pair(headers, field.name, s.headers.value(field))
		}
	}
}

func (api *checkAPI) Settle(ctx context.Context, request *quotaledgerv1.SettleRequest) (*quotaledgerv1.SettleResponse, error) {
	settled, err := api.enforcer.SettleOutcome(ctx, request.GetTicket(), enforcer.Outcome{
		Usage: request.GetUsage(), Estimated: request.GetEstimated(), Failed: request.GetFailed(),
	})
	if err != nil {
		return nil, api.counts.failed(err)
	}
	api.metrics.settled(settled)
	response := &quotaledgerv1.SettleResponse{
		Settled: settled.Reason == enforcer.SettleOK, Reason: string(settled.Reason), DecisionId: settled.Decision.String(),
	}
	if settled.Unpriced != "" {
		response.Unpriced = &settled.Unpriced
	}
	return response, nil
}

func (api *checkAPI) Usage(ctx context.Context, request *quotaledgerv1.UsageRequest) (*quotaledgerv1.UsageResponse, error) {
	usage, err := api.enforcer.Usage(ctx, &policy.Request{
		Tenant: request.GetTenant(), App: request.GetApp(), Endpoint: request.GetEndpoint(), Attributes: request.GetAttributes(),
	})
	switch {
	case err != nil:
		return nil, api.counts.failed(err)
	case usage.Reason == enforcer.ReasonUnknownTenant:
		return nil, status.Errorf(codes.NotFound, "tenant: %q has no plan; give it one, or set default_plan in the policy", request.GetTenant())
	case usage.Reason == enforcer.ReasonNoPolicy:
		return nil, status.Error(codes.Unavailable, "no policy is in force; publish a release")
	}
	response := &quotaledgerv1.UsageResponse{
		Tenant: request.GetTenant(), Plan: usage.Plan, PolicyVersion: usage.PolicyVersion, Degraded: usage.Degraded,
	}
	for _, q := range usage.Quotas {
		quota := &quotaledgerv1.QuotaUsage{
			Name: q.Limit, Subject: q.Subject, Meter: q.Meter, WindowStart: timestamppb.New(q.Window.Start.Time()),
			Quota: q.Quota, Limit: q.Cap, Used: q.Used, Remaining: q.Remaining, Reset_: durationpb.New(q.Reset),
			Included: q.Included, Borrowed: q.Borrowed, Overage: q.Overage, Excess: q.Excess, Credit: q.Credit,
		}
		if q.Window.End != policy.Forever {
			quota.WindowEnd = timestamppb.New(q.Window.End.Time())
		}
		if q.Currency != "" {
			addAmounts(quota, q.Currency)
		}
		response.Limits = append(response.Limits, quota)
	}
	return response, nil
}

// addAmounts repeats the numbers of a quota on a money meter as money.
func addAmounts(q *quotaledgerv1.QuotaUsage, currency string) {
	amount := func(units int64) *string { return new(money.OfBillionths(units, currency).String()) }
	q.Currency, q.QuotaAmount, q.UsedAmount = &currency, amount(q.GetQuota()), amount(q.GetUsed())
	q.IncludedAmount, q.BorrowedAmount = amount(q.GetIncluded()), amount(q.GetBorrowed())
	q.OverageAmount, q.ExcessAmount = amount(q.GetOverage()), amount(q.GetExcess())
	if q.Credit != nil {
		q.CreditAmount = amount(q.GetCredit())
	}
	if q.GetLimit() < policy.UnboundedMoney {
		q.LimitAmount, q.RemainingAmount = amount(q.GetLimit()), amount(q.GetRemaining())
	}
}
