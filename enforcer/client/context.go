package client

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"google.golang.org/grpc/metadata"
)

// maxKeys bounds contextReads. A connection that reads more shares no checks.
const maxKeys = 32

// contextReads learns which of a context's values the connection reads in a call: its interceptors, stats handlers,
// credentials and balancer may each look for their own. A stream would lose such a value, so a check that has one is not shared.
type contextReads struct {
	// known says that a watched call has been answered, so that every part of the connection has had its look.
	known atomic.Bool

	mu   sync.RWMutex
	keys []any
}

// watched is a context that reports each key that it is asked for.
type watched struct {
	context.Context
	asked func(key any)
}

func (w watched) Value(key any) any {
	w.asked(key)
	return w.Context.Value(key)
}

// Two private keys are read in every call, and do not keep a check from being shared.
var (
	// metadataKey is gRPC's, for outgoing metadata.
	metadataKey = keyReadBy(func(ctx context.Context) { metadata.FromOutgoingContext(ctx) })
	// parentKey is how package context finds the parent of a new context.
	parentKey = keyReadBy(func(ctx context.Context) {
		_, cancel := context.WithCancel(ctx)
		cancel()
	})
)

func keyReadBy(read func(context.Context)) (key any) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	read(watched{ctx, func(asked any) { key = asked }})
	return key
}

func (r *contextReads) watch(ctx context.Context) context.Context { return watched{ctx, r.note} }

func (r *contextReads) note(key any) {
	// No context can hold a value under a key that is not comparable.
	if key == metadataKey || key == parentKey || !reflect.ValueOf(key).Comparable() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.keys) <= maxKeys && !slices.Contains(r.keys, key) {
		r.keys = append(r.keys, key)
	}
}

// shareable reports whether a stream can carry all that a call would take from the context. Of metadata,
// it can carry a traceparent, and do without the tracestate, which no enforcer reads.
func (r *contextReads) shareable(ctx context.Context) (traceparent string, ok bool) {
	r.mu.RLock()
	keys := r.keys
	r.mu.RUnlock()
	if !r.known.Load() || len(keys) > maxKeys || slices.ContainsFunc(keys, func(key any) bool { return ctx.Value(key) != nil }) {
		return "", false
	}
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	for name, values := range outgoing {
		switch {
		case name == "tracestate":
		case name == "traceparent" && len(values) == 1 && !strings.ContainsFunc(values[0], func(c rune) bool { return c > unicode.MaxASCII }):
			traceparent = values[0]
		default:
			return "", false
		}
	}
	return traceparent, true
}
