package door

import (
	"context"
	"sync"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/tap"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// requestWait is how long, at least, a handler waits for the request of a caller that has gone. A request that was sent is there already.
const requestWait = time.Second

type arrivalKey struct{}

// arrival is a gRPC call's context, with the time when the call's headers were read.
type arrival struct {
	context.Context
	at time.Time
	// reading and handling are the contexts of a door's unary call, before and after its request is read. They
	// are here to share an allocation.
	reading  reading
	handling handling
}

func (a *arrival) Value(key any) any {
	if key == (arrivalKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// arrivalOf returns nil for a call that did not come through a server with ServerOptions.
func arrivalOf(ctx context.Context) *arrival {
	call, _ := ctx.Value(arrivalKey{}).(*arrival)
	return call
}

// reading is a context that outlasts its caller. gRPC discards the unread request of a call whose context has
// ended, and that request may be a settlement, or usage that has happened.
type reading struct {
	*arrival
	givenUp chan struct{}
}

func (r *reading) Done() <-chan struct{} { return r.givenUp }

func (r *reading) Err() error {
	select {
	case <-r.givenUp:
		return r.arrival.Err()
	default:
		return nil
	}
}

// stampArrival runs as a call's headers are read, before the call waits for a processor.
func stampArrival(ctx context.Context, info *tap.Info) (context.Context, error) {
	call := &arrival{Context: ctx, at: time.Now()}
	switch info.FullMethodName {
	case rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, quotaledgerv1.Enforcer_Settle_FullMethodName,
		quotaledgerv1.Enforcer_Check_FullMethodName, quotaledgerv1.Enforcer_CheckBatch_FullMethodName:
		call.reading = reading{arrival: call, givenUp: make(chan struct{})}
		return &call.reading, nil
	}
	return call, nil
}

// requestReader reads the requests of unary calls. One timer watches them all, which costs less than a callback on each context.
type requestReader struct {
	mu sync.Mutex
	// unread holds the calls whose requests are being read. It is true for those whose callers had gone at the last sweep.
	unread map[*arrival]bool
	// sweeping says that a sweep is scheduled.
	sweeping bool
}

// read decodes a request, even if its caller has gone, and returns a context that ends with the caller.
func (r *requestReader) read(ctx context.Context, decode func(any) error, request any) (context.Context, error) {
	call := arrivalOf(ctx)
	if call == nil || call.reading.givenUp == nil {
		return ctx, decode(request)
	}
	r.mu.Lock()
	if !r.sweeping {
		r.sweeping, r.unread = true, map[*arrival]bool{}
		time.AfterFunc(requestWait, r.sweep)
	}
	r.unread[call] = false
	r.mu.Unlock()

	err := decode(request)

	r.mu.Lock()
	delete(r.unread, call)
	r.mu.Unlock()
	call.handling = handling{Context: ctx, caller: call.Context}
	return &call.handling, err
}

// sweep gives up on the requests that will never come.
func (r *requestReader) sweep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for call, wasGone := range r.unread {
		if r.unread[call] = call.Err() != nil; wasGone {
			close(call.reading.givenUp)
			delete(r.unread, call)
		}
	}
	if r.sweeping = len(r.unread) > 0; r.sweeping {
		time.AfterFunc(requestWait, r.sweep)
	}
}

// handling has the values of a handler's context, and ends with the caller.
type handling struct {
	context.Context
	caller context.Context
}

func (h *handling) Done() <-chan struct{} { return h.caller.Done() }
func (h *handling) Err() error            { return h.caller.Err() }
