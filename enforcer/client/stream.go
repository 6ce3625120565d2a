package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sharedv1 "quotaledger/schemas/quotaledger/shared/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	// streamWait is how long an enforcer may take to accept a stream, and to end one whose checks are over.
	streamWait = time.Second
	// maxPerMessage checks of maxSharedBytes are half of the largest message that an enforcer takes.
	maxPerMessage = 128
	// maxOpen is half of what an enforcer lets a stream have open. The rest is room for checks whose cancellation is on its way.
	maxOpen = 2048
	// With busyFrom checks open, a message is gathered while the one before it is on its way and back. Waking
	// an enforcer costs as much as ten checks, so small messages would cost it more than their checks do.
	busyFrom = 16
	// longestGathering bounds that wait, for an enforcer that is far away or slow.
	longestGathering = time.Millisecond
)

// errNotSent says that no enforcer has seen a check, so it may still be sent in another way.
var errNotSent = errors.New("the check was not sent")

// stream is one call of Checks.Share. One goroutine writes it, and another reads it.
type stream struct {
	rpc sharedv1.Checks_ShareClient
	// cutOff cancels the call if the enforcer takes too long to accept or to end it.
	cutOff *time.Timer
	// timeout is the longest that any check waits.
	timeout time.Duration
	// wake tells the writer that there may be something to send.
	wake chan struct{}
	// unacknowledged counts the acknowledgements that are due. acknowledged tells the writer that it may be 0.
	unacknowledged atomic.Int64
	acknowledged   chan struct{}

	mu     sync.Mutex
	lastID uint64
	// open holds the checks whose callers are waiting, by id.
	open map[uint64]*pending
	// unsent are the checks that the writer has yet to take. Some may have left open.
	unsent []*pending
	// cancelled are the ids of sent checks whose callers have gone, and of which the enforcer has yet to be told.
	cancelled []uint64
	// retired says that the stream takes no more checks. It ends when none is open.
	retired bool
}

// pending is a check that waits for its answer.
type pending struct {
	ctx   context.Context
	check *sharedv1.NumberedCheck
	// sent says that the writer has taken the check, so an enforcer may have charged it.
	sent bool
	// done is closed once decision or err is set.
	done     chan struct{}
	decision *quotaledgerv1.CheckResponse
	err      error
}

// openStream returns once an enforcer has accepted the stream. From then on gRPC sends none of its messages
// again, whatever the connection's retry policy.
func openStream(checks sharedv1.ChecksClient, timeout time.Duration) (*stream, error) {
	ctx, cancel := context.WithCancel(context.Background())
	s := &stream{
		cutOff: time.AfterFunc(streamWait, cancel), timeout: timeout, open: map[uint64]*pending{},
		wake: make(chan struct{}, 1), acknowledged: make(chan struct{}, 1),
	}
	var err error
	// maxPerMessage bounds the answers in a message. A bound in bytes would let large answers fail their neighbours.
	if s.rpc, err = checks.Share(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32)); err == nil {
		_, err = s.rpc.Recv()
	}
	if s.cutOff.Stop(); err != nil {
		cancel()
		return nil, err
	}
	go s.write()
	go func() {
		defer cancel()
		s.fail(s.read())
	}()
	return s, nil
}

// check sends a check and waits for its answer.
func (s *stream) check(ctx context.Context, check *sharedv1.NumberedCheck) (*quotaledgerv1.CheckResponse, error) {
	p := &pending{ctx: ctx, check: check, done: make(chan struct{})}
	if !s.add(p) {
		return nil, errNotSent
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		s.leave(p)
	}
	return p.decision, p.err
}

func (s *stream) add(p *pending) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired || len(s.open) >= maxOpen || len(s.unsent) >= maxOpen {
		return false
	}
	s.lastID++
	p.check.Id, s.open[s.lastID], s.unsent = s.lastID, p, append(s.unsent, p)
	signal(s.wake)
	return true
}

// leave fails a check whose context has ended, unless its answer has just come.
func (s *stream) leave(p *pending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[p.check.GetId()] == nil {
		return
	}
	if p.sent {
		s.cancelled = append(s.cancelled, p.check.GetId())
		signal(s.wake)
	}
	s.finish(p, nil, status.FromContextError(p.ctx.Err()).Err())
}

// finish needs the lock.
func (s *stream) finish(p *pending, decision *quotaledgerv1.CheckResponse, err error) {
	delete(s.open, p.check.GetId())
	p.decision, p.err = decision, err
	close(p.done)
	if s.retired && len(s.open) == 0 {
		signal(s.wake)
	}
}

func (s *stream) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.retired {
		s.retired = true
		s.cutOff.Reset(max(s.timeout, s.timeout+streamWait)) // The sum may overflow.
		signal(s.wake)
	}
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (s *stream) write() {
	for range s.wake {
		// Callers that are ready to run add their checks to this message. With none, this takes no time.
		runtime.Gosched()
		message, last := s.take()
		if len(message.GetChecks())+len(message.GetCancelled()) > 0 && s.rpc.Send(message) != nil {
			return // The reader gets the cause.
		}
		if last {
			_ = s.rpc.CloseSend() // It never fails.
			return
		}
		if message.GetAcknowledge() {
			s.unacknowledged.Add(1)
			s.gather()
		}
	}
}

// gather lets checks add up until the enforcer has dealt with those that it was sent.
func (s *stream) gather() {
	for limit := time.After(longestGathering); s.unacknowledged.Load() > 0; {
		select {
		case <-s.acknowledged:
		case <-limit:
			return
		}
	}
}

// take returns the next message, and whether the stream has nothing more to send, ever.
func (s *stream) take() (message *sharedv1.ShareRequest, last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken, now := s.unsent[:min(len(s.unsent), maxPerMessage)], time.Now()
	message = &sharedv1.ShareRequest{Checks: make([]*sharedv1.NumberedCheck, 0, len(taken)), Cancelled: s.cancelled}
	for _, p := range taken {
		deadline, _ := p.ctx.Deadline()
		if left := deadline.Sub(now).Microseconds(); left > 0 && p.ctx.Err() == nil && s.open[p.check.GetId()] != nil {
			p.sent, p.check.TimeoutUs = true, uint64(left)
			message.Checks = append(message.Checks, p.check)
		}
	}
	if s.unsent, s.cancelled = slices.Delete(s.unsent, 0, len(taken)), nil; len(s.unsent) > 0 {
		signal(s.wake)
	}
	message.Acknowledge = len(message.GetChecks()) > 0 && len(s.open) >= busyFrom && len(s.unsent) == 0
	return message, s.retired && len(s.open) == 0
}

// read hands out the answers, and returns why the stream ended.
func (s *stream) read() error {
	for {
		message, err := s.rpc.Recv()
		if err != nil {
			return err
		}
		s.mu.Lock()
		for _, answer := range message.GetAnswers() {
			switch p := s.open[answer.GetId()]; {
			case p == nil:
			case answer.GetDecision() != nil:
				s.finish(p, answer.GetDecision(), nil)
			default:
				s.finish(p, nil, status.Error(cmp.Or(codes.Code(answer.GetErrorCode()), codes.Internal), answer.GetErrorMessage()))
			}
		}
		s.mu.Unlock()
		if message.GetAcknowledges() {
			s.unacknowledged.Add(-1)
			signal(s.acknowledged)
		}
	}
}

// fail ends the open checks of a stream that has ended. Only those that were never sent may be sent elsewhere.
func (s *stream) fail(cause error) {
	switch code := status.Code(cause); {
	case errors.Is(cause, io.EOF):
		cause = status.Error(codes.Unavailable, "the stream ended before the check was answered")
	case code == codes.InvalidArgument || code == codes.ResourceExhausted:
		// These codes would blame each check for what befell the stream.
		cause = status.Error(codes.Internal, status.Convert(cause).Message())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = true
	s.cutOff.Stop()
	for _, p := range s.open {
		if p.sent {
			s.finish(p, nil, cause)
		} else {
			s.finish(p, nil, errNotSent)
		}
	}
	signal(s.wake)
}
