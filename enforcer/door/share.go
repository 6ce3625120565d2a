package door

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/queue"
	sharedv1 "quotaledger/schemas/quotaledger/shared/v1"
)

// sharedService describes quotaledger.shared.v1.Checks.
func (api *checkAPI) sharedService() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: sharedv1.Checks_ServiceDesc.ServiceName,
		Metadata:    sharedv1.Checks_ServiceDesc.Metadata,
		Streams:     []grpc.StreamDesc{{StreamName: "Share", Handler: api.Share, ServerStreams: true, ClientStreams: true}},
	}
}

// sharedStream carries the checks of many callers. One goroutine reads it, and waits for no check,
// so that it sees each message arrive and each caller go. Workers decide.
type sharedStream struct {
	*checkAPI
	stream grpc.ServerStream
	// room has a place for each open check.
	room *semaphore.Weighted
	// jobs reaches a worker that is idle. Workers last as long as the stream, and so keep their grown stacks.
	jobs    chan func()
	working sync.WaitGroup
	sending sync.Mutex

	mu   sync.Mutex
	open map[uint64]*sharedCheck
}

// Share serves one stream, until its checks are finished.
func (api *checkAPI) Share(_ any, stream grpc.ServerStream) error {
	s := &sharedStream{
		checkAPI: api, stream: stream, room: semaphore.NewWeighted(maxOpenCalls), jobs: make(chan func()), open: map[uint64]*sharedCheck{},
	}
	defer close(s.jobs)
	defer s.working.Wait()
	err := stream.SendMsg(encoded(nil))
	for err == nil {
		err = s.receive()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *sharedStream) receive() error {
	var message undecoded
	if err := s.stream.RecvMsg(&message); err != nil {
		return err
	}
	request := shareRequest{arrived: time.Now()}
	if err := request.read(message); err != nil {
		return s.counts.failed(err)
	}
	s.cancel(request.cancelled)
	checks := request.checks
	if len(checks) == 0 {
		return nil
	}
	if err := s.room.Acquire(s.stream.Context(), int64(len(checks))); err != nil {
		return failure{err}
	}
	s.mu.Lock()
	for i := range checks {
		s.open[checks[i].id] = &checks[i]
	}
	s.mu.Unlock()
	s.start(func() { s.decideMessage(&request) })
	return nil
}

func (s *sharedStream) cancel(ids []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if c := s.open[id]; c != nil {
			c.cancelled.Store(true)
			if c.cancel != nil {
				c.cancel()
			}
		}
	}
}

// start runs a job without waiting for any other.
func (s *sharedStream) start(job func()) {
	s.working.Add(1)
	select {
	case s.jobs <- job:
	default:
		go func() {
			for more := true; more; job, more = <-s.jobs {
				job()
				s.working.Done()
			}
		}()
	}
}

// decideMessage sends one message with the answers that need no wait. Each other check gets a worker and a message of its own.
func (s *sharedStream) decideMessage(request *shareRequest) {
	const acknowledges = 2
	checks, arrived := request.checks, request.arrived
	permit, _ := s.admission.acquire(s.stream.Context(), len(checks), arrived)
	memory := newScratch(len(checks))
	defer memory.release()
	kept := s.screen(checks, memory, arrived)

	var waiting sync.WaitGroup
	defer waiting.Wait() // They use the memory.
	s.enforcer.CheckEach(s.stream.Context(), memory.checks[:len(kept)], memory.answers, func(i int, finish func(context.Context) error) {
		c, own := kept[i], permit.split()
		c.apart = true
		waiting.Add(1)
		s.start(func() {
			defer waiting.Done()
			err := s.finishApart(c, own, finish)
			reply := newScratch(0)
			defer reply.release()
			s.write(reply, c, &memory.checks[i], &memory.answers[i], err, time.Since(arrived))
			s.send(reply.out)
			s.close(c)
		})
	})
	s.admission.release(permit)

	took := time.Since(arrived)
	for i, c := range kept {
		if !c.apart {
			s.write(memory, c, &memory.checks[i], &memory.answers[i], nil, took)
		}
	}
	memory.out.flag(acknowledges, request.acknowledge)
	s.send(memory.out)
	finished := kept[:0]
	for i := range checks {
		if !checks[i].apart {
			finished = append(finished, &checks[i])
		}
	}
	s.close(finished...)
}

// screen deals with the checks that are unreadable, shed, or whose callers have gone. It returns the
// others, which it has read into the memory in the same order.
func (s *sharedStream) screen(checks []sharedCheck, memory *scratch, arrived time.Time) []*sharedCheck {
	kept := make([]*sharedCheck, 0, len(checks))
	now := time.Now()
	for i := range checks {
		c, check, answer := &checks[i], &memory.checks[len(kept)], &memory.answers[len(kept)]
		*check = enforcer.Check{}
		var malformed bool
		readCheck(reader{unread: c.request, malformed: &malformed}, check, &memory.memories[len(kept)])
		switch late := s.shedder.latenessBetween(arrived, now, c.deadline); {
		case malformed:
			s.write(memory, c, check, answer, invalid("request", "is not a CheckRequest"), 0)
		case c.cancelled.Load() || !c.deadline.IsZero() && !now.Before(c.deadline):
			s.counts.dropped.Inc()
		case late.sheds(&check.Options):
			shed(answer, 0)
			s.write(memory, c, check, answer, nil, now.Sub(arrived))
		default:
			c.span = s.startSharedSpan(c.traceparent, &check.Options)
			kept = append(kept, c)
		}
	}
	return kept
}

// startSharedSpan ignores any trace that the stream itself is in.
func (s *sharedStream) startSharedSpan(traceparent string, options *enforcer.Options) trace.Span {
	if s.options.Tracer == nil {
		return nil
	}
	return s.startSpan(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": traceparent}), options)
}

// finishApart finishes a check under its own deadline and cancellation.
func (s *sharedStream) finishApart(c *sharedCheck, own permit, finish func(context.Context) error) error {
	release := sync.OnceFunc(func() { s.admission.release(own) })
	defer release()
	ctx := queue.WithNotice(s.stream.Context(), release)
	var cancel context.CancelFunc
	if c.deadline.IsZero() {
		ctx, cancel = context.WithCancel(ctx)
	} else {
		ctx, cancel = context.WithDeadline(ctx, c.deadline)
	}
	defer cancel()
	s.mu.Lock()
	c.cancel = cancel
	s.mu.Unlock()
	if c.cancelled.Load() {
		cancel()
	}
	return finish(ctx)
}

// write counts a check's answer or error, and appends it to a ShareResponse.
func (s *sharedStream) write(to *scratch, c *sharedCheck, check *enforcer.Check, answer *enforcer.Answer, err error, took time.Duration) {
	const answers, id, decision, errorCode, errorMessage = 1, 1, 2, 3, 4
	endSpan(c.span, check.Tenant, check.TraceID, answer, err)
	if err == nil {
		s.counts.decided(&check.Request, answer)
		s.counts.latency.Observe(took.Seconds())
		if answer.Dropped {
			return
		}
	}
	numbered := to.out.open(answers)
	to.out.number(id, c.id)
	if err == nil {
		inner := to.out.open(decision)
		s.writeAnswer(to, answer, true)
		to.out.close(inner)
	} else {
		failed := status.Convert(s.counts.failed(err))
		to.out.number(errorCode, uint64(failed.Code()))
		to.out.text(errorMessage, strings.ToValidUTF8(failed.Message(), "\uFFFD"))
	}
	to.out.close(numbered)
}

func (s *sharedStream) send(response writer) {
	if len(response) == 0 {
		return
	}
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = s.stream.SendMsg(encoded(bytes.Clone(response))) // If the stream has broken, its reader learns of it too.
}

func (s *sharedStream) close(checks ...*sharedCheck) {
	s.mu.Lock()
	for _, c := range checks {
		delete(s.open, c.id)
	}
	s.mu.Unlock()
	s.room.Release(int64(len(checks)))
}
