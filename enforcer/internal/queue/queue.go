// Package queue orders the checks that wait for an account: by priority, then by arrival. Only the
// first in a line tries the limit again, so a long line costs Redis no more than a short one.
package queue

import (
	"context"
	"slices"
	"sync"

	"quotaledger/ledger"
)

// Lines holds a line for each account that has waiters.
type Lines struct {
	most int

	mu      sync.Mutex
	lines   map[ledger.Account][]*Place
	waiting int
}

// Place is one check's place in a line.
type Place struct {
	account  ledger.Account
	priority int32
	signal   chan struct{}
	gone     bool
}

// New returns lines that together hold at most that many checks.
func New(most int) *Lines { return &Lines{most: most, lines: map[ledger.Account][]*Place{}} }

// Ahead reports whether a newcomer of that priority would have to stand behind someone.
func (l *Lines) Ahead(account ledger.Account, priority int32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	line := l.lines[account]
	return len(line) > 0 && line[0].priority >= priority
}

// Join returns a place in a line of at most length checks, or nil if there is none. In a full line,
// a check takes the place of the last one if that has a lower priority.
func (l *Lines) Join(account ledger.Account, length int, priority int32) *Place {
	l.mu.Lock()
	defer l.mu.Unlock()
	if line := l.lines[account]; len(line) >= length || l.waiting >= l.most {
		if len(line) == 0 || line[len(line)-1].priority >= priority {
			return nil
		}
		l.remove(line[len(line)-1])
	}
	line := l.lines[account]
	at := len(line)
	for at > 0 && line[at-1].priority < priority {
		at--
	}
	place := &Place{account: account, priority: priority, signal: make(chan struct{}, 1)}
	l.lines[account] = slices.Insert(line, at, place)
	l.waiting++
	return place
}

// Standing reports whether the place is first in its line, and whether it was lost to a higher priority.
func (l *Lines) Standing(place *Place) (first, lost bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !place.gone && l.lines[place.account][0] == place, place.gone
}

// Leave gives a place up, and signals whoever is first now.
func (l *Lines) Leave(place *Place) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !place.gone {
		l.remove(place)
	}
}

// Wake signals the first in an account's line that there may be room.
func (l *Lines) Wake(account ledger.Account) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if line := l.lines[account]; len(line) > 0 {
		line[0].wake()
	}
}

// Waiting is the number of checks in all lines.
func (l *Lines) Waiting() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting
}

func (l *Lines) remove(place *Place) {
	line := l.lines[place.account]
	at := slices.Index(line, place)
	line = slices.Delete(line, at, at+1)
	place.gone = true
	place.wake()
	l.waiting--
	if len(line) == 0 {
		delete(l.lines, place.account)
		return
	}
	l.lines[place.account] = line
	if at == 0 {
		line[0].wake()
	}
}

// Signal receives when the place's standing may have changed, or there may be room.
func (p *Place) Signal() <-chan struct{} { return p.signal }

func (p *Place) wake() {
	select {
	case p.signal <- struct{}{}:
	default:
	}
}

type noticeKey struct{}

// WithNotice returns a context whose checks call notice as they start to wait in a line.
func WithNotice(ctx context.Context, notice func()) context.Context {
	return context.WithValue(ctx, noticeKey{}, notice)
}

// Notify tells whoever asked that a check of this context has started to wait.
func Notify(ctx context.Context) {
	if notice, ok := ctx.Value(noticeKey{}).(func()); ok {
		notice()
	}
}
