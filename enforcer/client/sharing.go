package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	sharedv1 "quotaledger/schemas/quotaledger/shared/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	// streamLife is the age at which a stream is replaced. The connection's balancer chooses an enforcer for each
	// stream, and its credentials are sent afresh. At twice that age a stream takes no more checks, even if none
	// has replaced it. So a client needs no closing, and an enforcer that is stopping does not wait for its streams.
	streamLife = 100 * time.Millisecond
	// retryAfter is how long checks go unshared after a stream could not be opened.
	retryAfter = time.Second
	// retryRefusedAfter is the same for an enforcer that has no such stream, or does not admit it.
	retryRefusedAfter = time.Minute
	// maxSharedBytes is the size of the largest check that is shared. No check can then make a message too large, and so fail the others.
	maxSharedBytes = 4 << 10
)

// sharing sends each check as a call of its own, or on a stream with others. No check ever waits for a stream to open.
type sharing struct {
	enforcer quotaledgerv1.EnforcerClient
	checks   sharedv1.ChecksClient
	timeout  time.Duration
	// life is streamLife, except in tests.
	life  time.Duration
	reads contextReads
	// inFlight counts the checks that have not returned.
	inFlight atomic.Int64

	mu sync.Mutex
	// current is the newest stream, which may be retired. It is nil before the first.
	current *stream
	// opening says that a stream is being opened, and nextOpening is the earliest time to open another.
	opening     bool
	nextOpening time.Time
}

func newSharing(conn grpc.ClientConnInterface, timeout time.Duration) *sharing {
	return &sharing{enforcer: quotaledgerv1.NewEnforcerClient(conn), checks: sharedv1.NewChecksClient(conn), timeout: timeout, life: streamLife}
}

// check needs a context with a deadline.
func (s *sharing) check(ctx context.Context, request *quotaledgerv1.CheckRequest) (*quotaledgerv1.CheckResponse, error) {
	alone := s.inFlight.Add(1) == 1
	defer s.inFlight.Add(-1)
	if !alone {
		if decision, err := s.share(ctx, request); !errors.Is(err, errNotSent) {
			return decision, err
		}
	}
	decision, err := s.enforcer.Check(s.reads.watch(ctx), request)
	if err == nil {
		s.reads.known.Store(true)
	}
	return decision, err
}

func (s *sharing) share(ctx context.Context, request *quotaledgerv1.CheckRequest) (*quotaledgerv1.CheckResponse, error) {
	traceparent, shareable := s.reads.shareable(ctx)
	if !shareable {
		return nil, errNotSent
	}
	to := s.stream()
	if to == nil {
		return nil, errNotSent
	}
	wire, err := proto.Marshal(request)
	if err != nil || len(wire)+len(traceparent) > maxSharedBytes {
		return nil, errNotSent
	}
	// The stream gets only the bytes, since a caller that stops waiting may change its request.
	encoded := new(quotaledgerv1.CheckRequest)
	encoded.ProtoReflect().SetUnknown(wire)
	return to.check(ctx, &sharedv1.NumberedCheck{Check: encoded, Traceparent: traceparent})
}

// stream returns the newest stream, or nil, and starts to open the next if that is due.
func (s *sharing) stream() *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.opening && time.Until(s.nextOpening) <= 0 {
		s.opening = true
		go s.replace()
	}
	return s.current
}

func (s *sharing) replace() {
	next, err := openStream(s.checks, s.timeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := retryAfter
	switch status.Code(err) {
	case codes.OK:
		if s.current != nil {
			s.current.retire()
		}
		s.current, wait = next, s.life
		time.AfterFunc(2*s.life, next.retire)
	case codes.Unimplemented, codes.Unauthenticated, codes.PermissionDenied:
		wait = retryRefusedAfter
	default:
	}
	s.opening, s.nextOpening = false, time.Now().Add(wait)
}
