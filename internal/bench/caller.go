package bench

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

var (
	methods = map[API]string{
		Envoy:  rlsv3.RateLimitService_ShouldRateLimit_FullMethodName,
		Check:  quotaledgerv1.Enforcer_Check_FullMethodName,
		Batch:  quotaledgerv1.Enforcer_CheckBatch_FullMethodName,
		Stream: quotaledgerv1.Enforcer_CheckStream_FullMethodName,
	}
	withCodec = []grpc.CallOption{grpc.ForceCodecV2(codec{})}
)

// failurePause keeps a closed loop from spinning on a server that is down.
const failurePause = 10 * time.Millisecond

// caller makes one call at a time.
type caller struct {
	*run
	conn   *grpc.ClientConn
	stream grpc.ClientStream
	random *rand.Rand
	zipf   *rand.Zipf
	name   []byte
	counts Counts
}

func (r *run) newCaller() *caller {
	c := &caller{run: r, conn: r.conns[len(r.callers)%len(r.conns)], random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))}
	c.zipf = rand.NewZipf(c.random, 1.1, 1, uint64(r.Tenants-1))
	r.callers = append(r.callers, c)
	return c
}

// tenant returns the next check's tenant. The next call overwrites the bytes.
func (c *caller) tenant() []byte {
	var n int64
	switch c.Spread {
	case Uniform:
		n = c.random.Int64N(int64(c.Tenants))
	case Zipf:
		n = int64(c.zipf.Uint64())
	case Sweep:
		n = (c.swept.Add(1) - 1) % int64(c.Tenants)
	}
	c.name = strconv.AppendInt(append(c.name[:0], c.Prefix...), n, 10)
	return c.name
}

// call counts its latency from the time when it was due.
func (c *caller) call(ctx context.Context, due time.Time, checks int) {
	answer := &reply{api: c.API}
	var err error
	if c.Call != nil {
		answer.Counts, err = c.Call(ctx, c.conn, checks, func() string { return string(c.tenant()) })
	} else {
		err = c.send(ctx, c.requests.build(checks, c.tenant), answer)
	}
	if status.Code(err) == codes.DeadlineExceeded {
		c.counts.Add(Counts{Failed: int64(checks), Expired: int64(checks), Failure: err})
		return
	}
	if err != nil {
		c.counts.Add(Counts{Failed: int64(checks), Failure: err})
		time.Sleep(failurePause)
		return
	}
	c.latency.Add(time.Since(due))
	c.counts.Add(answer.Counts)
}

func (c *caller) send(ctx context.Context, request []byte, answer *reply) (err error) {
	if c.API != Stream {
		if c.Timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, c.Timeout)
			defer cancel()
		}
		return c.conn.Invoke(ctx, methods[c.API], request, answer, withCodec...)
	}
	if c.stream == nil {
		c.stream, err = c.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, methods[Stream], withCodec...)
	}
	if err == nil {
		err = c.stream.SendMsg(request)
	}
	// A send that fails with EOF leaves the cause to the receive.
	if err == nil || errors.Is(err, io.EOF) {
		err = c.stream.RecvMsg(answer)
	}
	if err != nil {
		c.stream = nil
	}
	return err
}
