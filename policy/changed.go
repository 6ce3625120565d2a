package policy

import "sync"

// changeLog holds the tenants of the latest records, grants and controls.
type changeLog struct {
	mu      sync.Mutex
	count   uint64
	tenants [256]string
}

func (l *changeLog) note(tenant string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tenants[l.count%uint64(len(l.tenants))] = tenant
	l.count++
}

// ChangedSince returns the tenants that got a record, a grant or a control after an earlier call, and the
// position to give to the next call. The first call gives 0. Only the last 256 changes are remembered.
func (h *History) ChangedSince(position uint64) (tenants []string, next uint64) {
	l := &h.changes
	l.mu.Lock()
	defer l.mu.Unlock()
	size := uint64(len(l.tenants))
	for i := max(position+size, l.count) - size; i < l.count; i++ {
		tenants = append(tenants, l.tenants[i%size])
	}
	return tenants, l.count
}
