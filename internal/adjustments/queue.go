package adjustments

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	maxRunning = 8
	maxWaiting = 256
	queueWait  = 30 * time.Second
)

var errBusy = status.Error(codes.ResourceExhausted, "too many such calls are in progress, or an earlier one with this id still is; try again")

// queue bounds the calls in progress, and runs those with the same key one after the other. The zero value is empty.
type queue struct {
	mu      sync.Mutex
	running map[[2]string]bool
	waiting int
	// left is closed, and replaced, whenever a call leaves.
	left chan struct{}
}

// enter returns once the call may run, with the function that ends its turn.
func (q *queue) enter(ctx context.Context, key [2]string) (leave func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, queueWait, errBusy)
	defer cancel()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.running == nil {
		q.running, q.left = map[[2]string]bool{}, make(chan struct{})
	}
	for q.running[key] || len(q.running) >= maxRunning {
		if q.waiting >= maxWaiting {
			return nil, errBusy
		}
		left := q.left
		q.waiting++
		q.mu.Unlock()
		select {
		case <-left:
		case <-ctx.Done():
		}
		q.mu.Lock()
		if q.waiting--; ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	q.running[key] = true
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		delete(q.running, key)
		close(q.left)
		q.left = make(chan struct{})
	}, nil
}
