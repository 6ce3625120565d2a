package policy

import (
	"sync"
	"sync/atomic"
)

// maxCached is the weight at which a cacheBound starts to drop values. A weight of 1 stands for about 500 bytes.
const maxCached = 1 << 16

// cacheBound bounds the memory of values that are cached in their tenants, and can be worked out again.
// The oldest are dropped first.
type cacheBound[T any] struct {
	mu     sync.Mutex
	queue  []cachedAt[T]
	weight int
}

type cachedAt[T any] struct {
	place  *atomic.Pointer[T]
	weight int
}

// store caches a value. One that replaces another is taken to have its weight.
func (c *cacheBound[T]) store(place *atomic.Pointer[T], value *T, weight int) {
	if place.Swap(value) == nil {
		c.count(place, weight)
	}
}

// count adds to the weight of a place that holds a value.
func (c *cacheBound[T]) count(place *atomic.Pointer[T], weight int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue, c.weight = append(c.queue, cachedAt[T]{place, weight}), c.weight+weight
	for c.weight > maxCached {
		oldest := c.queue[0]
		oldest.place.Store(nil)
		c.queue[0] = cachedAt[T]{}
		c.queue, c.weight = c.queue[1:], c.weight-oldest.weight
	}
}
