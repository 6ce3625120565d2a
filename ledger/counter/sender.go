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

// Takes, settlements and give backs wait in one queue for each server, and those that are there together share a
// round trip and a run of their script.

const (
	// maxWaiting bounds the requests that wait for one server. Past it they fail at once.
	maxWaiting = 16384
	// maxPipelined is the most requests in one round trip.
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

// request is one member of the list that lua/take.lua or lua/change.lua is given, while it is queued or awaits its
// reply. It shares no memory with the caller, who may stop waiting first.
type request struct {
	ctx    context.Context //nolint:containedctx // The sender drops a request whose caller has left.
	script *script
	bucket int
	keys   []string
	// json describes the request to its script.
	json string
	// accounts is how many strings its part of the reply has.
	accounts int
	// keySpace spares most requests an allocation for their keys.
	keySpace [4]string

	done  chan struct{}
	now   policy.Instant
	reply reply
}

func newRequest(ctx context.Context, s *script, bucket int) *request {
	q := &request{ctx: ctx, script: s, bucket: bucket, done: make(chan struct{})}
	q.keys = q.keySpace[:0]
	return q
}

func (r *Redis) enqueue(q *request) error {
	queue, err := r.queueOf(q.ctx, q.bucket)
	if err != nil {
		return r.failed(q.ctx, err)
	}
	select {
	case queue <- q:
		return nil
	default:
		return r.failed(q.ctx, errBacklog)
	}
}

// await returns once the request has its reply, or fails if its caller leaves first.
func (r *Redis) await(q *request) error {
	var gone error
	select {
	case <-q.done:
		return q.reply.err
	case <-q.ctx.Done():
		gone = q.ctx.Err()
	case <-r.closed:
		gone = errClosed
	}
	select {
	case <-q.done:
		return q.reply.err
	default:
		return fmt.Errorf("Redis at %s: %w", r.address, gone)
	}
}

// queueOf returns the queue of the server that holds a bucket. Each server has its own, so that a
// stalled one delays no other.
func (r *Redis) queueOf(ctx context.Context, bucket int) (chan *request, error) {
	server, err := r.serverOf(ctx, bucket)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	queue := r.queues[server]
	if queue == nil {
		select {
		case <-r.closed:
			return nil, errClosed
		default:
		}
		queue = make(chan *request, maxWaiting)
		r.queues[server] = queue
		r.workers.Go(func() { r.keepSending(queue) })
	}
	return queue, nil
}

func (r *Redis) serverOf(ctx context.Context, bucket int) (string, error) {
	_, address, err := r.masterOf(ctx, r.groups[r.group(bucket)])
	return address, err
}

// keepSending sends, in one round trip, the requests that were queued during the previous one. It adds no
// wait of its own.
func (r *Redis) keepSending(queue chan *request) {
	requests := make([]*request, 0, maxPipelined)
	var list jsonList
	for {
		select {
		case <-r.closed:
			return
		case q := <-queue:
			requests = append(requests[:0], q)
		}
		// Checks that are ready to run get to join this round trip instead of paying for the next.
		runtime.Gosched()
		for len(requests) < maxPipelined && len(queue) > 0 {
			requests = append(requests, <-queue)
		}
		r.flush(requests, &list)
		clear(requests)
	}
}

func (r *Redis) flush(requests []*request, list *jsonList) {
	now := time.Now()
	deadline := now.Add(shortestCall)
	b := newBatch(nil, func(int) ([]string, []string) {
		return make([]string, 0, min(maxScriptKeys, 3*len(requests))), nil
	})
	for i, q := range requests {
		if q.ctx.Err() != nil {
			continue // Unsent, it leaks nothing.
		}
		if own, ok := q.ctx.Deadline(); !ok {
			deadline = now.Add(longestCall)
		} else if own.After(deadline) {
			deadline = own
		}
		group := r.group(q.bucket)
		if q.script == r.scripts.change {
			group += Buckets // The two scripts share no call.
		}
		b.add(i, group, q.keys)
	}
	epoch := name(newEpoch(r.random))
	for c, call := range b.calls {
		for _, i := range b.members[c] {
			list.add(requests[i].json)
		}
		call.script, call.args = requests[b.members[c][0]].script, []string{epoch, list.end()}
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	r.run(ctx, b.calls...)
	for c, call := range b.calls {
		at := policy.Instant(next[int64](&call.reply))
		for _, i := range b.members[c] {
			q := requests[i]
			q.now, q.reply = at, call.reply.cut(q.accounts)
			close(q.done)
		}
	}
}

// cut splits off the part of a script's reply that answers one request: its status, and all up to its last string.
func (r *reply) cut(accounts int) reply {
	all, length := r.items, 1
	for ; accounts > 0 && length < len(all); length++ {
		if _, is := all[length].(string); is {
			accounts--
		}
	}
	if r.check(accounts == 0 && length <= len(all)); r.err != nil {
		return reply{err: r.err}
	}
	r.items = all[length:]
	return reply{items: all[:length]}
}

// jsonList builds a list in which a member that is there already is given as its place, counted from 1.
type jsonList struct {
	text   []byte
	length int64
	places map[string]int64
}

func (l *jsonList) add(member string) {
	l.text, l.length = append(l.text, ','), l.length+1
	if place, ok := l.places[member]; ok {
		l.text = strconv.AppendInt(l.text, place, 10)
		return
	}
	if l.places == nil {
		l.places = map[string]int64{}
	}
	l.text, l.places[member] = append(l.text, member...), l.length
}

// end returns the list, which must have a member, and empties it.
func (l *jsonList) end() string {
	l.text[0] = '['
	text := string(append(l.text, ']'))
	l.text, l.length = l.text[:0], 0
	clear(l.places)
	return text
}

// jsonObject is text that ends in an open object with at least one field. No user's text goes in, so nothing is escaped.
type jsonObject []byte

// openObject starts an object for an account in a list.
func openObject(list []byte, kind Kind) jsonObject {
	if list[len(list)-1] != '[' {
		list = append(list, ',')
	}
	return append(append(list, `{"kind":"`...), kindLetters[kind], '"')
}

func (o jsonObject) field(name string) jsonObject {
	return append(append(append(o, ',', '"'), name...), '"', ':')
}

func (o jsonObject) number(name string, n int64) jsonObject {
	return strconv.AppendInt(o.field(name), n, 10)
}

// digits adds a number as a string, which Lua does not round.
func (o jsonObject) digits(name string, n int64) jsonObject {
	return append(strconv.AppendInt(append(o.field(name), '"'), n, 10), '"')
}

func (o jsonObject) word(name, text string) jsonObject {
	return append(append(append(o.field(name), '"'), text...), '"')
}
