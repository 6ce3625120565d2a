package counter

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"quotaledger/policy"
)

const (
	// maxWaiting bounds the takes that wait for one server. Past it they fail at once.
	maxWaiting = 16384
	// maxPipelined is the most takes in one round trip.
	maxPipelined = 1024
	// maxScriptKeys keeps one script to about a millisecond of Redis's only thread.
	maxScriptKeys = 384
	// longestCall is the wait for a caller with no deadline.
	longestCall = 5 * time.Second
	// shortestCall is the least wait for a reply, whatever the callers' deadlines. A timeout closes the
	// connection, and one caller's short deadline should not cost that.
	shortestCall = time.Second
)

var (
	errBacklog = errors.New("too many takes are waiting for it")
	errClosed  = errors.New("the connection is closed")
)

// waiter is an encoded take that is queued or awaits its reply. It shares no memory with the caller,
// who may stop waiting first.
type waiter struct {
	ctx        context.Context //nolint:containedctx // The sender drops a take whose caller has left.
	bucket     int
	claims     int
	keys, args []string

	done  chan struct{}
	now   policy.Instant
	reply reply
}

// Take spends from every claim or from none. Concurrent takes share a script and a round trip.
func (r *Redis) Take(ctx context.Context, take Take) (Outcome, error) {
	return takeAdvancing(ctx, r, take)
}

func (r *Redis) takeOnce(ctx context.Context, take Take) (Outcome, error) {
	w, err := r.submit(ctx, &take)
	if err != nil {
		return Outcome{}, err
	}
	return r.await(ctx, w, &take)
}

func (r *Redis) submit(ctx context.Context, take *Take) (*waiter, error) {
	if err := take.validate(); err != nil {
		return nil, err
	}
	w := r.encode(ctx, take)
	queue, err := r.takeQueue(ctx, w.bucket)
	if err != nil {
		return nil, r.failed(ctx, err)
	}
	select {
	case queue <- w:
		return w, nil
	default:
		return nil, r.failed(ctx, errBacklog)
	}
}

// encode writes a take as lua/take.lua reads it.
func (r *Redis) encode(ctx context.Context, take *Take) *waiter {
	n := len(take.Claims)
	first, header := 1, 4*n
	if take.Key != "" {
		first, header = 2, header+2
	}
	if take.Look {
		header++
	}
	texts := make([]string, first+n+1+n)
	w := &waiter{ctx: ctx, bucket: take.bucket(), claims: n, keys: texts[:first+n], args: texts[first+n:], done: make(chan struct{})}
	w.keys[0], w.args[0] = r.keys.markers[w.bucket], strconv.Itoa(header)
	for i := range take.Claims {
		c := &take.Claims[i]
		w.keys[first+i], w.args[1+i] = r.keys.of(c.Kind, &c.AccountWindow), take.describe(c)
	}
	if take.Key != "" {
		w.keys[1] = r.keys.ofRepeat(w.bucket, take.Key, w.keys[first:])
	}
	return w
}

const modeLetters = "efso"

func (t *Take) describe(c *Claim) string {
	var space [160]byte
	text := appendNumbers(append(space[:0], kindLetters[c.Kind], modeLetters[c.Mode]), c.need(), t.wish(c))
	if c.lasting() {
		text = strconv.AppendInt(append(text, '~'), t.SealEvery.Microseconds(), 10)
	}
	switch c.Kind {
	case Quota:
		text = appendNumbers(text, c.Terms.Quota, beyond(c.Terms), assumedRepaid(c.Terms), expiryMillis(expiryOf(c.Window)))
		if c.Owed > 0 {
			text = appendNumbers(text, c.Owed, int64(c.OwedAt))
		}
		if p := c.Previous; p != nil {
			text = appendNumbers(appendWindow(append(text, '<'), p.Window), p.Quota, p.BorrowMax)
		}
		if c.hasCredit() {
			text = appendNumbers(append(text, '!'), int64(c.since()), int64(c.Credit.Version), c.Credit.Granted)
		}
		text = appendCeiling(text, c.Ceiling)
	case Bucket:
		text = appendNumbers(text, c.Max, int64(c.period()), c.Burst)
	case Sliding, Fixed:
		text = appendNumbers(text, c.Max, int64(c.period()), c.Max)
	case Slots:
		text = append(append(appendNumbers(text, c.Max, int64(c.period()), c.Max), ' '), name(t.Slot)...)
	}
	if c.Split {
		text = strconv.AppendInt(append(text, '@'), int64(c.Share), 10)
	}
	return string(text)
}

// beyond is what a quota admits past its allowance, as lua/cap.lua reads it.
func beyond(terms policy.Terms) int64 {
	if terms.UnboundedOverage() {
		return -terms.OverageMax
	}
	return terms.BorrowMax + terms.OverageMax
}

// appendCeiling ends a quota's numbers, as lua/cap.lua reads them.
func appendCeiling(text []byte, c policy.Ceiling) []byte {
	if !c.Set {
		return text
	}
	return strconv.AppendInt(append(text, " ^"...), c.Units, 10)
}

// The bits of a take's status.
const (
	allowedBit = 1 << iota
	repeatBit
	unprovenBit
	outdatedBit
)

func (r *Redis) await(ctx context.Context, w *waiter, take *Take) (Outcome, error) {
	var gone error
	select {
	case <-w.done:
	case <-ctx.Done():
		gone = ctx.Err()
	case <-r.closed:
		gone = errClosed
	}
	if gone != nil {
		select {
		case <-w.done:
		default:
			return Outcome{}, fmt.Errorf("Redis at %s: %w", r.address, gone)
		}
	}
	reply := &w.reply
	status := next[int64](reply)
	o := Outcome{
		Now: w.now, Allowed: status&allowedBit != 0, Repeat: status&repeatBit != 0, Unproven: status&unprovenBit != 0,
		Results: make([]Result, len(take.Claims)),
	}
	var outdated outdatedError
	for i := range take.Claims {
		c, result := &take.Claims[i], &o.Results[i]
		code := next[int64](reply)
		var held marks
		if o.Unproven && (c.Kind == Quota || c.Split) {
			next[string](reply)
			result.Fits, result.Unproven = true, true
			continue
		}
		until, inherited := policy.Instant(reply.note("~")), reply.note("=")
		if c.Split {
			c = reply.share(c)
		}
		if c.Kind == Quota {
			s := reply.state(c.AccountWindow)
			if *result = s.result(c, inherited); s.Credit.outdated(c, o.Now) {
				outdated = append(outdated, i)
			}
		} else {
			var space [1]mark
			if held = reply.marks(space[:0]); c.Kind != Slots {
				held = held.aged(c, o.Now)
			}
			*result = held.result(c, o.Now)
		}
		result.finish(c, held, code&1 == 1, code>>1, &o)
		if until != 0 {
			result.last(c, until)
		}
	}
	if reply.err != nil {
		return Outcome{}, reply.err
	}
	if status&outdatedBit != 0 {
		return Outcome{Now: o.Now}, outdated
	}
	return o, nil
}

// takeQueue returns the queue of the server that holds a bucket. Each server has its own, so that a
// stalled one delays no other.
func (r *Redis) takeQueue(ctx context.Context, bucket int) (chan *waiter, error) {
	server, err := r.serverOf(ctx, bucket)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	queue := r.takeQueues[server]
	if queue == nil {
		select {
		case <-r.closed:
			return nil, errClosed
		default:
		}
		queue = make(chan *waiter, maxWaiting)
		r.takeQueues[server] = queue
		r.workers.Go(func() { r.keepSending(queue) })
	}
	return queue, nil
}

func (r *Redis) serverOf(ctx context.Context, bucket int) (string, error) {
	if r.cluster == nil {
		return "", nil
	}
	master, err := r.cluster.MasterForKey(ctx, r.keys.markers[bucket])
	if err != nil {
		return "", err
	}
	return master.Options().Addr, nil
}

// keepSending sends, in one round trip, the takes that were queued during the previous one. It adds no
// wait of its own.
func (r *Redis) keepSending(queue chan *waiter) {
	batch := make([]*waiter, 0, maxPipelined)
	for {
		select {
		case <-r.closed:
			return
		case w := <-queue:
			batch = append(batch[:0], w)
		}
		// Checks that are ready to run get to join this round trip instead of paying for the next.
		runtime.Gosched()
		for len(batch) < maxPipelined && len(queue) > 0 {
			batch = append(batch, <-queue)
		}
		r.flush(batch)
		clear(batch)
	}
}

func (r *Redis) flush(batch []*waiter) {
	now := time.Now()
	deadline := now.Add(shortestCall)
	epoch := name(newEpoch(r.random))
	calls := newBatch(r.scripts.take, func(int) ([]string, []string) { return nil, []string{epoch} })
	for i, w := range batch {
		if w.ctx.Err() != nil {
			continue // Unsent, it leaks nothing.
		}
		if own, ok := w.ctx.Deadline(); !ok {
			deadline = now.Add(longestCall)
		} else if own.After(deadline) {
			deadline = own
		}
		calls.add(i, r.group(w.bucket), w.keys, w.args...)
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	r.run(ctx, calls.calls...)
	for c, call := range calls.calls {
		at := policy.Instant(next[int64](&call.reply))
		for _, i := range calls.members[c] {
			batch[i].now, batch[i].reply = at, call.reply.cut(batch[i].claims)
			close(batch[i].done)
		}
	}
}

// cut splits off the part of a script's reply that answers one take.
func (r *reply) cut(claims int) reply {
	all := r.items
	length := 1 + 2*claims
	if r.check(len(all) >= length); r.err != nil {
		return reply{err: r.err}
	}
	r.items = all[length:]
	return reply{items: all[:length]}
}
