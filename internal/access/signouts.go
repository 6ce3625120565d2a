package access

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"quotaledger/internal/loop"
)

const (
	// maxSignOuts bounds the ended sessions that a console remembers one by one.
	maxSignOuts = 100_000
	// A page waits so long for other consoles' sign-outs, and a sign-out so long to be recorded.
	signOutsReadWait, signOutWriteWait = 2 * time.Second, 5 * time.Second
	signOutsEvery                      = 2 * time.Second
)

// SignOut is a session that has been ended. It matters until the session would have expired.
type SignOut struct {
	// Session is a digest of the cookie, and opens nothing.
	Session string    `json:"session"`
	Expires time.Time `json:"expires"`
}

// SignOutLog is where consoles tell each other of sign-outs.
type SignOutLog interface {
	Write(ctx context.Context, ended []SignOut) error
	// ReadNew visits each sign-out that was written before the call, unless an earlier call has visited it.
	ReadNew(ctx context.Context, visit func(SignOut)) error
}

// signOuts is what one console knows of ended sessions.
type signOuts struct {
	// log is nil if no other process can read this one's cookies.
	log SignOutLog

	mu sync.Mutex
	// ended has the expiry of each session. unrecorded has those that ended here, and that the log still lacks.
	ended, unrecorded map[string]time.Time
	// allUntil ends every session that expires by then. It stands for the sign-outs that there was no room for.
	allUntil time.Time
	// unreadable says that the latest regular read of the log failed, so pages do not wait for it.
	unreadable bool
}

func (s *signOuts) has(o SignOut) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ended := s.ended[o.Session]
	return ended || !o.Expires.After(s.allUntil)
}

func (s *signOuts) add(o SignOut) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ended) >= maxSignOuts {
		// The older half makes room. Most often it has expired, and otherwise its contemporaries sign in again.
		s.allUntil = slices.SortedFunc(maps.Values(s.ended), time.Time.Compare)[maxSignOuts/2]
		maps.DeleteFunc(s.ended, func(_ string, expires time.Time) bool { return !expires.After(s.allUntil) })
	}
	if latest := time.Now().Add(SessionLife); o.Expires.After(latest) {
		o.Expires = latest
	}
	if o.Expires.After(s.allUntil) {
		s.ended[o.Session] = o.Expires
	}
}

// end ends a session here at once. After an error the other consoles do not know of it yet.
func (s *signOuts) end(ctx context.Context, o SignOut) error {
	if s.add(o); s.log == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), signOutWriteWait)
	defer cancel()
	err := s.log.Write(ctx, []SignOut{o})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && len(s.unrecorded) < maxSignOuts {
		s.unrecorded[o.Session] = o.Expires
	}
	return err
}

// catchUp learns of the sign-outs so far. Without the log it goes on with what it knows, since the console is needed in outages.
func (s *signOuts) catchUp(ctx context.Context) {
	s.mu.Lock()
	skip := s.log == nil || s.unreadable
	s.mu.Unlock()
	if !skip {
		ctx, cancel := context.WithTimeout(ctx, signOutsReadWait)
		defer cancel()
		_ = s.log.ReadNew(ctx, s.add) // exchange reports a failure that lasts.
	}
}

// exchange reads what the log has gained, and writes what it lacks.
func (s *signOuts) exchange(ctx context.Context) error {
	err := s.log.ReadNew(ctx, s.add)
	var lacking []SignOut
	s.mu.Lock()
	s.unreadable = err != nil
	maps.DeleteFunc(s.unrecorded, func(_ string, expires time.Time) bool { return time.Now().After(expires) })
	for session, expires := range s.unrecorded {
		lacking = append(lacking, SignOut{session, expires})
	}
	s.mu.Unlock()
	if err != nil || len(lacking) == 0 {
		return err
	}
	if err := s.log.Write(ctx, lacking); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range lacking {
		delete(s.unrecorded, o.Session)
	}
	return nil
}

// ShareSignOuts reads the sign-outs so far, and from then on records this console's. It is called before the server
// starts, and the caller runs the job that it returns. A log that fails stops nothing.
func (g *Guard) ShareSignOuts(ctx context.Context, log SignOutLog) loop.Job {
	g.signOuts.log = log
	job := loop.Job{
		Pass: g.signOuts.exchange, Timeout: 10 * time.Second, Pause: func(time.Duration) time.Duration { return signOutsEvery },
		Failing: func(err error) {
			g.log.Warn("cannot share sign-outs with other consoles, so a copy of a cookie may outlive its sign-out", "cause", err)
		},
		Recovered: func() { g.log.Info("sharing sign-outs again") },
	}
	ctx, cancel := context.WithTimeout(ctx, job.Timeout)
	defer cancel()
	_ = job.Pass(ctx) // The job's first pass reports it.
	return job
}

// SignOutsUnshared reports whether this console cannot read the others' sign-outs, or has yet to record one of its own.
func (g *Guard) SignOutsUnshared() bool {
	g.signOuts.mu.Lock()
	defer g.signOuts.mu.Unlock()
	return g.signOuts.unreadable || len(g.signOuts.unrecorded) > 0
}
