package policy

import (
	"hash/maphash"
	"sync/atomic"
)

// byName is a hash table of values that carry their own names. It takes about 25 bytes for each, where a sync.Map
// takes 120. Any number of goroutines may read it without a lock while one writes. Nothing is ever removed.
type byName[T any, P interface {
	*T
	key() string
}] struct {
	slots atomic.Pointer[nameSlots[T]]
	count int
}

// nameSlots has a power of two of slots. A value is in the first free one at or after its hash.
type nameSlots[T any] struct {
	// hashes[i] is set before values[i], and never again, so whoever has seen the value may read it.
	hashes []uint32
	values []atomic.Pointer[T]
}

var nameSeed = maphash.MakeSeed()

func hashName(name string) uint32 { return uint32(maphash.String(nameSeed, name)) }

// get returns nil for a name that the table lacks.
func (b *byName[T, P]) get(name string) *T {
	s := b.slots.Load()
	if s == nil {
		return nil
	}
	_, value := b.find(s, name, hashName(name))
	return value
}

// find returns a name's slot and value, or the free slot that it would get.
func (b *byName[T, P]) find(s *nameSlots[T], name string, hash uint32) (uint32, *T) {
	mask := uint32(len(s.values) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		if value := s.values[i].Load(); value == nil || s.hashes[i] == hash && P(value).key() == name {
			return i, value
		}
	}
}

// put adds a value, or replaces the one that has its name.
func (b *byName[T, P]) put(value *T) {
	s := b.slots.Load()
	if s == nil || b.count >= len(s.values)/4*3 {
		s = s.doubled()
		b.slots.Store(s)
	}
	name := P(value).key()
	hash := hashName(name)
	i, old := b.find(s, name, hash)
	if old == nil {
		s.hashes[i] = hash
		b.count++
	}
	s.values[i].Store(value)
}

// doubled returns a copy with twice the slots. s may be nil.
func (s *nameSlots[T]) doubled() *nameSlots[T] {
	if s == nil {
		s = &nameSlots[T]{}
	}
	size := max(8, 2*len(s.values))
	next, mask := &nameSlots[T]{make([]uint32, size), make([]atomic.Pointer[T], size)}, uint32(size-1)
	for from := range s.values {
		if value := s.values[from].Load(); value != nil {
			to := s.hashes[from] & mask
			for next.values[to].Load() != nil {
				to = (to + 1) & mask
			}
			next.hashes[to] = s.hashes[from]
			next.values[to].Store(value)
		}
	}
	return next
}

// all yields the values in no fixed order.
func (b *byName[T, P]) all(yield func(*T) bool) {
	s := b.slots.Load()
	for i := 0; s != nil && i < len(s.values); i++ {
		if value := s.values[i].Load(); value != nil && !yield(value) {
			return
		}
	}
}
