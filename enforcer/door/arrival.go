package door

import (
	"context"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/tap"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// requestWait is how long a handler waits for the request of a caller that has gone. A request that was sent is there already.
const requestWait = time.Second

type arrivalKey struct{}

// arrival is a gRPC call's context, with the time when the call's headers were read.
type arrival struct {
	context.Context
	at time.Time
	// reading is what gRPC has as the context of a door's unary call, and is otherwise zero.
	reading reading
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

// readRequest decodes a unary call's request, even if its caller has gone, and returns a context that ends with the caller.
func readRequest(ctx context.Context, decode func(any) error, request any) (context.Context, error) {
	call := arrivalOf(ctx)
	if call == nil || call.reading.givenUp == nil {
		return ctx, decode(request)
	}
	stop := context.AfterFunc(call.Context, func() {
		time.AfterFunc(requestWait, func() { close(call.reading.givenUp) })
	})
	defer stop()
	return handling{Context: ctx, caller: call.Context}, decode(request)
}

// handling has the values of a handler's context, and ends with the caller.
type handling struct {
	context.Context
	caller context.Context
}

func (h handling) Done() <-chan struct{} { return h.caller.Done() }
func (h handling) Err() error            { return h.caller.Err() }
