package door

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/enforcer/internal/llm"
	"quotaledger/internal/defaults"
)

// ExtProcOptions are the settings of the door for Envoy's external processing. A field that is 0 takes its default.
type ExtProcOptions struct {
	// MaxCalls is the most calls that are open at once. The default is 10,000.
	MaxCalls int
	// MaxRequestBytes is the size of the largest LLM request. The default is 32 MiB.
	MaxRequestBytes int
	// BufferBytes bounds the LLM requests that are held for their checks, all together. One tenant
	// may use half. The default is 256 MiB.
	BufferBytes int
	// OutputTokens is what is reserved for an LLM request that states no limit. The default is 4,096.
	// A smaller number admits more calls near a cap, and lets them pass it by more.
	OutputTokens int64
}

// extProc is envoy.service.ext_proc.v3.ExternalProcessor. Envoy opens one stream for each HTTP call.
type extProc struct {
	extprocv3.UnimplementedExternalProcessorServer
	*Doors
	counts   *doorCounts
	maxCalls int64
	reading  llm.Options

	open    atomic.Int64
	buffers bufferBudget
	// inflating has a place for each compressed request that is being read. Its size is unknown
	// until then, so the budget cannot bound it.
	inflating chan struct{}
}

func newExtProc(d *Doors) *extProc {
	o := d.options.ExtProc
	p := &extProc{
		Doors: d, counts: d.metrics.door("ext_proc"), maxCalls: int64(cmp.Or(o.MaxCalls, defaults.ExtProcMaxCalls)),
		reading: llm.Options{
			MaxRequestBytes: cmp.Or(o.MaxRequestBytes, defaults.ExtProcMaxRequestBytes),
			OutputTokens:    o.OutputTokens,
		},
		inflating: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	d.metrics.maxCalls.Set(float64(p.maxCalls))
	// A request of the largest size must fit, or it would be told to retry for ever.
	p.buffers.limit = max(cmp.Or(o.BufferBytes, defaults.ExtProcBufferBytes), 2*p.reading.MaxRequestBytes)
	return p
}

// Process follows one call from its request's headers to its end, and settles it however it ends.
// Whatever is wrong with a call is answered as a refusal, because Envoy may let a call pass on an error.
func (p *extProc) Process(stream extprocv3.ExternalProcessor_ProcessServer) error {
	c := &proxiedCall{extProc: p, stream: stream, oneTooMany: p.open.Add(1) > p.maxCalls}
	if call := arrivalOf(stream.Context()); call != nil {
		c.waited = time.Since(call.at)
	}
	p.metrics.openCalls.Inc()
	defer func() {
		c.end()
		p.metrics.openCalls.Dec()
		p.open.Add(-1)
	}()
	for !c.refused {
		message, err := stream.Recv()
		if err == nil {
			err = c.handle(message)
		} else if code := status.Code(err); code == codes.ResourceExhausted || code == codes.Internal {
			// gRPC has ended the stream already, so there can be no refusal.
			c.counts.failures.WithLabelValues(code.String()).Inc()
			c.options.Logger.Error("a message from Envoy is too large or unreadable, so the rest of its call is not metered; "+
				"keep Envoy's buffer limits and HTTP/2 stream windows as in deploy/envoy/ext-proc.yaml", "decision_id", c.decisionID, "cause", err)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// AwaitCalls returns when no call is open at the door for Envoy's external processing, or when ctx ends.
// Such a call lasts as long as its answer, and is cut if the server stops first.
func (d *Doors) AwaitCalls(ctx context.Context) {
	poll := time.NewTicker(50 * time.Millisecond)
	defer poll.Stop()
	for d.extProc.open.Load() > 0 {
		select {
		case <-poll.C:
		case <-ctx.Done():
			return
		}
	}
}

// bufferBudget bounds the bytes of the requests that are held in memory.
type bufferBudget struct {
	limit int

	mu   sync.Mutex
	used int
	// byTenant has no entry for a tenant that holds nothing.
	byTenant map[string]int
}

// add changes what a tenant holds, and reports false if there is no room. A tenant may have half of
// the limit, so that its slow uploads cannot keep the others out.
func (b *bufferBudget) add(tenant string, bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	held := b.byTenant[tenant] + bytes
	if b.used+bytes > b.limit || held > b.limit/2 {
		return false
	}
	if b.byTenant == nil {
		b.byTenant = map[string]int{}
	}
	b.used += bytes
	if b.byTenant[tenant] = held; held == 0 {
		delete(b.byTenant, tenant)
	}
	return true
}
