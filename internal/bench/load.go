// Package bench puts load on the check API or on any Envoy rate limit service, and counts the answers.
package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"quotaledger/enforcer"
)

// MaxCallers bounds the calls under way at once.
const MaxCallers = 16384

// API is the RPC that a load calls.
type API string

// The APIs.
const (
	Envoy  API = "envoy"
	Check  API = "check"
	Batch  API = "batch"
	Stream API = "stream"
	// Client sends single checks through the Go client, one for each connection.
	Client API = "client"
)

// Spread is how checks are shared among tenants.
type Spread string

// The spreads.
const (
	Uniform Spread = "uniform"
	// Zipf has the exponent 1.1: of 10,000 tenants, the first makes 15% of the checks.
	Zipf Spread = "zipf"
	// Sweep goes through the tenants in order.
	Sweep Spread = "sweep"
)

// Load says what to send.
type Load struct {
	API API
	// Rate is checks a second, sent on schedule however late the answers are. At 0 the loop is
	// closed instead: each of Callers sends as soon as it has its answer.
	Rate    int
	Callers int
	// The load ends after Duration, or sooner after Checks if that is not 0.
	Duration time.Duration
	Checks   int

	// The tenants are named Prefix and a number from 0.
	Prefix  string
	Tenants int
	Spread  Spread

	// BatchSize is the checks in one message of Batch or Stream.
	BatchSize int
	// Headers asks for them in a batch's answers.
	Headers  bool
	Priority int32
	// Timeout is each call's deadline, if it is not 0. A stream has none.
	Timeout time.Duration

	// Domain and Descriptors are Envoy's. A descriptor is KEY=VALUE,... and the value {tenant} stands for the tenant.
	Domain      string
	Descriptors []string

	// Call, unless it is nil, takes the place of the API's message. The API still says how many checks a call has.
	Call Call
}

// Call makes one call of so many checks, each for the next tenant, and counts its answers. It must be safe for concurrent use.
type Call func(ctx context.Context, conn *grpc.ClientConn, checks int, nextTenant func() string) (Counts, error)

// Default returns one hot tenant's Envoy checks, each with two descriptors, from 64 callers.
func Default() Load {
	return Load{
		API: Envoy, Callers: 64, Duration: 10 * time.Second, Prefix: "bench-", Tenants: 1, Spread: Uniform, BatchSize: 100,
		Domain: "bench", Descriptors: []string{"tenant={tenant},limit=rate", "tenant={tenant},limit=daily"},
	}
}

// Validate says what is wrong with a load.
func (l Load) Validate() error {
	switch {
	case !slices.Contains([]API{Envoy, Check, Batch, Stream, Client}, l.API):
		return fmt.Errorf("unknown API %q; use envoy, check, batch, stream or client", l.API)
	case !slices.Contains([]Spread{Uniform, Zipf, Sweep}, l.Spread):
		return fmt.Errorf("unknown spread %q; use uniform, zipf or sweep", l.Spread)
	case l.Callers < 1 || l.Callers > MaxCallers:
		return fmt.Errorf("callers must be from 1 to %d", MaxCallers)
	case l.BatchSize < 1 || l.BatchSize > enforcer.MaxBatch:
		return fmt.Errorf("the batch size must be from 1 to %d", enforcer.MaxBatch)
	case l.Tenants < 1:
		return errors.New("there must be at least one tenant")
	case l.Duration <= 0:
		return errors.New("the duration must be above zero")
	case l.Rate < 0 || l.Checks < 0 || l.Timeout < 0:
		return errors.New("the rate, the number of checks and the timeout cannot be negative")
	}
	for _, descriptor := range l.Descriptors {
		for entry := range strings.SplitSeq(descriptor, ",") {
			if key, _, found := strings.Cut(entry, "="); !found || key == "" {
				return fmt.Errorf("the descriptor %q is not KEY=VALUE,KEY=VALUE", descriptor)
			}
		}
	}
	return nil
}

func (l Load) checksPerCall() int {
	if l.API == Batch || l.API == Stream {
		return l.BatchSize
	}
	return 1
}

// lastAnswerWait is how long after its end a load waits for a server that has stopped answering.
const lastAnswerWait = 30 * time.Second

// run is a load under way.
type run struct {
	Load
	conns    []*grpc.ClientConn
	requests requests
	end      time.Time
	// claimed counts the checks sent.
	claimed atomic.Int64
	// swept counts the tenants that a Sweep has gone through.
	swept   atomic.Int64
	latency Histogram
	callers []*caller
	working sync.WaitGroup
}

// Run sends a load, with its callers spread over the connections, and waits for every answer.
func Run(ctx context.Context, load Load, conns ...*grpc.ClientConn) (*Result, error) {
	if err := load.Validate(); err != nil {
		return nil, err
	}
	if load.API == Client {
		load.Call = throughClients(load, conns)
	}
	began := time.Now()
	r := &run{Load: load, conns: conns, requests: newRequests(load), end: began.Add(load.Duration)}
	// Not a deadline, which gRPC would pass on to the server.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(load.Duration+lastAnswerWait, cancel).Stop()

	result := &Result{Latency: &r.latency}
	if load.Rate == 0 {
		r.closedLoop(ctx)
	} else {
		result.Unsent = r.openLoop(ctx, began)
	}
	r.working.Wait()
	result.Elapsed = time.Since(began)
	for _, c := range r.callers {
		result.Add(c.counts)
	}
	return result, nil
}

// claim returns how many checks the call that is due at that time has; 0 ends the load.
func (r *run) claim(ctx context.Context, due time.Time) int {
	if !due.Before(r.end) || ctx.Err() != nil {
		return 0
	}
	size := r.checksPerCall()
	if r.Checks == 0 {
		return size
	}
	return max(0, min(size, r.Checks+size-int(r.claimed.Add(int64(size)))))
}

func (r *run) closedLoop(ctx context.Context) {
	for range r.Callers {
		c := r.newCaller()
		r.working.Go(func() {
			for {
				now := time.Now()
				checks := r.claim(ctx, now)
				if checks == 0 {
					return
				}
				c.call(ctx, now, checks)
			}
		})
	}
}

// openLoop returns how many checks it left out because MaxCallers calls were unanswered.
func (r *run) openLoop(ctx context.Context, began time.Time) (unsent int64) {
	type order struct {
		due    time.Time
		checks int
	}
	orders := make(chan order)
	defer close(orders)
	interval := float64(time.Second) * float64(r.checksPerCall()) / float64(r.Rate)
	for n := 0.0; ; n++ {
		next := order{due: began.Add(time.Duration(n * interval))}
		if next.checks = r.claim(ctx, next.due); next.checks == 0 {
			return unsent
		}
		sleepUntil(ctx, next.due)
		select {
		case orders <- next:
			continue
		default:
		}
		if len(r.callers) == MaxCallers {
			unsent += int64(next.checks)
			continue
		}
		c := r.newCaller()
		r.working.Go(func() {
			c.call(ctx, next.due, next.checks)
			for o := range orders {
				c.call(ctx, o.due, o.checks)
			}
		})
	}
}

// sleepUntil asks the kernel, since Go's timers are up to a millisecond late and that would count as latency.
func sleepUntil(ctx context.Context, due time.Time) {
	for left := time.Until(due); left > 0 && ctx.Err() == nil; left = time.Until(due) {
		wait := unix.NsecToTimeval(min(left, 100*time.Millisecond).Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &wait) // A signal only ends it early.
	}
}
