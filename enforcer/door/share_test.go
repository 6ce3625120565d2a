package door

import (
	"errors"
	"io"
	"math"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/fixture"
	sharedv1 "quotaledger/schemas/quotaledger/shared/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// sharer plays the client's side of a shared stream.
type sharer struct {
	*served
	sharedv1.Checks_ShareClient
}

func (s *served) share(header ...string) sharer {
	s.t.Helper()
	stream, err := sharedv1.NewChecksClient(s.conn).Share(metadata.AppendToOutgoingContext(s.t.Context(), header...))
	must(s.t, err)
	accepted, err := stream.Recv()
	must(s.t, err)
	equal(s.t, "the first message", accepted, &sharedv1.ShareResponse{})
	return sharer{s, stream}
}

func (s sharer) send(checks ...*sharedv1.NumberedCheck) {
	s.t.Helper()
	must(s.t, s.Send(&sharedv1.ShareRequest{Checks: checks}))
}

// next returns the reasons or error codes of the next answers, by id.
func (s sharer) next(answers int) map[uint64]string {
	s.t.Helper()
	got := map[uint64]string{}
	for len(got) < answers {
		message, err := s.Recv()
		must(s.t, err)
		for _, a := range message.GetAnswers() {
			if got[a.GetId()] = a.GetDecision().GetReason(); a.GetDecision() == nil {
				got[a.GetId()] = codes.Code(a.GetErrorCode()).String()
			}
		}
	}
	return got
}

func numbered(id uint64, tenant string) *sharedv1.NumberedCheck {
	return &sharedv1.NumberedCheck{Id: id, Check: &quotaledgerv1.CheckRequest{Tenant: tenant}}
}

func TestNoSharedCheckWaitsForAnother(t *testing.T) {
	s := serve(t, `
plans:
  exact: {limits: {daily: {quota: 9/day, precision: exact}}}
  line: {limits: {inflight: {concurrency: 1, queue: {length: 9, wait: 1m}}}}
tenants: {acme: {plan: exact}, line: {plan: line}}
`, Options{}).share()
	held, release := s.redis.Next()
	must(t, s.Send(&sharedv1.ShareRequest{Checks: []*sharedv1.NumberedCheck{numbered(1, "acme")}, Acknowledge: true}))
	<-held
	prompt, err := s.Recv()
	must(t, err)
	equal(t, "the acknowledgement", prompt, &sharedv1.ShareResponse{Acknowledges: true})
	s.send(numbered(2, "acme"), numbered(3, "a\n"), numbered(4, "nobody"), numbered(5, "line"))
	equal(t, "while one waits for Redis", s.next(4), map[uint64]string{2: "ok", 3: "InvalidArgument", 4: "unknown_tenant", 5: "ok"})
	s.send(numbered(6, "line"), numbered(7, "acme"))
	equal(t, "while one waits in a queue", s.next(1), map[uint64]string{7: "ok"})

	fixture.Await(t, "a check is queued", func() bool { return s.doors.enforcer.Stats().Waiting == 1 })
	must(t, s.Send(&sharedv1.ShareRequest{Cancelled: []uint64{1, 6, 99}}))
	s.awaitSeries(`quotaledger_dropped_checks_total{door="grpc"} 1`)
	release()
	s.awaitSeries(`quotaledger_dropped_checks_total{door="grpc"} 2`)
	equal(t, "used", s.usedBy("acme"), 2)

	// The queue would hold this check for a minute, were it not for its own deadline.
	hurried := numbered(8, "line")
	hurried.TimeoutUs = 20_000
	s.send(hurried)
	must(t, s.CloseSend())
	message, err := s.Recv()
	if err == nil { // On a busy machine it is dropped instead.
		equal(t, "allowed at its deadline", message.GetAnswers()[0].GetDecision().GetAllowed(), false)
		_, err = s.Recv()
	}
	equal(t, "the stream has ended", errors.Is(err, io.EOF), true)
}

func TestSharedChecksAreShedAndDroppedOneByOne(t *testing.T) {
	s := serve(t, onePlan, Options{ShedAfter: time.Minute}).share()
	late, lasting := numbered(1, "acme"), numbered(2, "acme")
	late.TimeoutUs, lasting.TimeoutUs = 1, math.MaxUint64
	release := s.fillAdmission()
	s.send(late, lasting, numbered(3, "acme"))
	must(t, s.Send(&sharedv1.ShareRequest{Cancelled: []uint64{3}, Checks: []*sharedv1.NumberedCheck{numbered(4, "acme")}}))
	s.awaitWaitingForAdmission(2)
	release()
	equal(t, "answers", s.next(2), map[uint64]string{2: "ok", 4: "ok"})
	s.awaitSeries(`quotaledger_dropped_checks_total{door="grpc"} 2`)

	// In an overload, a wait of one and a half times ShedAfter sheds priority 0, and not priority 1.
	now := time.Now()
	s.doors.shedder.firstLate, s.doors.shedder.lastLate = now.Add(-time.Hour), now.Add(time.Hour)
	checks, memory := make([]sharedCheck, 2), newScratch(2)
	urgent, err := (&quotaledgerv1.CheckRequest{Priority: 1}).MarshalVT()
	must(t, err)
	checks[0].id, checks[1].id, checks[1].request = 5, 6, string(urgent)
	stream := &sharedStream{checkAPI: &checkAPI{Doors: s.doors, counts: s.doors.metrics.door("grpc")}}
	kept := stream.screen(checks, memory, now.Add(-90*time.Second))
	equal(t, "only the urgent check is kept", len(kept) == 1 && kept[0].id == 6 && memory.checks[0].Priority == 1, true)
	var refused sharedv1.ShareResponse
	must(t, proto.Unmarshal(memory.out, &refused))
	equal(t, "the other's reason", refused.GetAnswers()[0].GetDecision().GetReason(), "unavailable")
}

func TestASharedCheckIsAnsweredAndTracedAsASingleOne(t *testing.T) {
	const own, streams = "0123456789abcdef0123456789abcdef", "ffffffffffffffffffffffffffffffff"
	recorder := tracetest.NewSpanRecorder()
	s := serve(t, onePlan, Options{Tracer: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test")}).
		share("traceparent", "00-"+streams+"-00000000000000bb-01")
	traced := numbered(1, "one")
	traced.Traceparent = "00-" + own + "-00000000000000aa-01"
	s.send(traced)
	message, err := s.Recv()
	must(t, err)
	s.send(numbered(2, "two"))
	s.next(1)
	spans := recorder.Ended()
	equal(t, "its trace", spans[0].Parent().TraceID().String(), own)
	equal(t, "a check with no trace has a parent", spans[1].Parent().IsValid(), false)

	single, err := s.api.Check(t.Context(), &quotaledgerv1.CheckRequest{Tenant: "three"})
	must(t, err)
	equal(t, "the answer", message.GetAnswers()[0].GetDecision(), single, protocmp.IgnoreFields(single, "decision_id"))

	s.send(make([]*sharedv1.NumberedCheck, enforcer.MaxBatch+1)...)
	_, err = s.Recv()
	refusedNaming(t, err, "checks")
}
