package door

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"quotaledger/enforcer"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// checkAPI is the service quotaledger.v1.Enforcer.
type checkAPI struct {
	quotaledgerv1.UnimplementedEnforcerServer
	*Doors
	counts *doorCounts
}

// scratch is the memory that one request needs only until it is answered.
type scratch struct {
	checks  []enforcer.Check
	answers []enforcer.Answer
	headers headers
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// newScratch has room for n checks. Its answers keep their slices from earlier requests.
func newScratch(n int) *scratch {
	s := scratches.Get().(*scratch)
	s.checks = slices.Grow(s.checks[:0], n)[:n]
	s.answers = slices.Grow(s.answers[:0], n)[:n]
	return s
}

func (s *scratch) release() {
	clear(s.checks)
	scratches.Put(s)
}

func (api *checkAPI) Check(ctx context.Context, request *quotaledgerv1.CheckRequest) (*quotaledgerv1.CheckResponse, error) {
	start := time.Now()
	s := newScratch(1)
	defer s.release()
	s.checks[0] = checkOf(request)
	if err := api.enforcer.Check(ctx, &s.checks[0], &s.answers[0]); err != nil {
		return nil, api.counts.failed(err)
	}
	api.counts.decided(&s.answers[0])
	api.counts.took(start)
	return api.responses(s, true)[0], nil
}

func (api *checkAPI) CheckBatch(ctx context.Context, batch *quotaledgerv1.CheckBatchRequest) (*quotaledgerv1.CheckBatchResponse, error) {
	if len(batch.GetChecks()) > enforcer.MaxBatch {
		return nil, api.counts.failed(invalid("checks", fmt.Sprintf("there are more than %d; send smaller batches", enforcer.MaxBatch)))
	}
	start := time.Now()
	s := newScratch(len(batch.GetChecks()))
	defer s.release()
	for i, request := range batch.GetChecks() {
		s.checks[i] = checkOf(request)
	}
	if err := api.enforcer.CheckBatch(ctx, s.checks, s.answers); err != nil {
		return nil, api.counts.failed(err)
	}
	for i := range s.answers {
		api.counts.decided(&s.answers[i])
	}
	api.counts.took(start)
	return &quotaledgerv1.CheckBatchResponse{Results: api.responses(s, !batch.GetOmitHeaders())}, nil
}

func (api *checkAPI) CheckStream(stream quotaledgerv1.Enforcer_CheckStreamServer) error {
	for {
		batch, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		results, err := api.CheckBatch(stream.Context(), batch)
		if err != nil {
			return err
		}
		if err := stream.Send(results); err != nil {
			return err
		}
	}
}

func checkOf(r *quotaledgerv1.CheckRequest) enforcer.Check {
	return enforcer.Check{
		Request: policy.Request{
			Tenant: r.GetTenant(), App: r.GetApp(), Endpoint: r.GetEndpoint(), Method: r.GetMethod(), Path: r.GetPath(),
			Attributes: r.GetAttributes(), Usage: r.GetUsage(),
		},
		Options: enforcer.Options{
			Reserve: r.GetReserve(), Priority: r.GetPriority(), IdempotencyKey: r.GetIdempotencyKey(), TraceID: r.GetTraceId(),
		},
	}
}

// responses converts the answers. The messages of a whole batch share a few allocations.
func (api *checkAPI) responses(s *scratch, withHeaders bool) []*quotaledgerv1.CheckResponse {
	limitCount := 0
	for i := range s.answers {
		limitCount += len(s.answers[i].Limits)
	}
	results := make([]*quotaledgerv1.CheckResponse, len(s.answers))
	responses := make([]struct {
		quotaledgerv1.CheckResponse
		retryAfter durationpb.Duration
	}, len(s.answers))
	limits := make([]struct {
		status quotaledgerv1.LimitStatus
		reset  durationpb.Duration
	}, limitCount)
	listed := make([]*quotaledgerv1.LimitStatus, 0, limitCount)

	for i := range s.answers {
		a, r := &s.answers[i], &responses[i]
		r.Allowed, r.Reason, r.DeniedBy, r.Detail = a.Allowed, string(a.Reason), a.DeniedBy, a.Detail
		r.DecisionId, r.PolicyVersion, r.Degraded, r.Ticket = decisionID(a), a.PolicyVersion, a.Degraded, a.Ticket
		r.RetryAfter = setDuration(&r.retryAfter, a.RetryAfter)
		first := len(listed)
		for _, from := range a.Limits {
			if from.Limit.Mode == policy.Shadow || hidesNumbers(a) {
				continue
			}
			l := &limits[len(listed)]
			l.status.Name, l.status.Limit, l.status.Remaining = from.Limit.Name, from.Max, from.Remaining
			l.status.Reset_ = setDuration(&l.reset, from.Reset)
			listed = append(listed, &l.status)
		}
		r.Limits = slices.Clip(listed[first:])
		if withHeaders {
			s.headers.build(a, api.options.LegacyHeaders)
			r.Headers = s.headers.asMap()
		}
		results[i] = &r.CheckResponse
	}
	return results
}

func setDuration(to *durationpb.Duration, d time.Duration) *durationpb.Duration {
	to.Seconds, to.Nanos = int64(d/time.Second), int32(d%time.Second)
	return to
}

func (h *headers) asMap() map[string]string {
	text, values := string(h.text), make(map[string]string, len(h.fields))
	for _, f := range h.fields {
		values[f.name] = text[f.start:f.end]
	}
	return values
}

func (api *checkAPI) Settle(ctx context.Context, request *quotaledgerv1.SettleRequest) (*quotaledgerv1.SettleResponse, error) {
	settled, err := api.enforcer.Settle(ctx, request.GetTicket(), request.GetUsage())
	if err != nil {
		return nil, api.counts.failed(err)
	}
	api.metrics.settlements.WithLabelValues(string(settled.Reason)).Inc()
	return &quotaledgerv1.SettleResponse{
		Settled: settled.Reason == enforcer.SettleOK, Reason: string(settled.Reason), DecisionId: settled.Decision.String(),
	}, nil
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
			Included: q.Included, Borrowed: q.Borrowed, Overage: q.Overage, Excess: q.Excess,
		}
		if q.Window.End != policy.Forever {
			quota.WindowEnd = timestamppb.New(q.Window.End.Time())
		}
		response.Limits = append(response.Limits, quota)
	}
	return response, nil
}
