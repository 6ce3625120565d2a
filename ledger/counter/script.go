package counter

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"quotaledger/internal/defaults"
	"quotaledger/ledger"
	"quotaledger/policy"
)

//go:embed lua
var luaFiles embed.FS

// script is Lua source and the digest that Redis knows it by.
type script struct {
	source, digest string
	// counted is set if the script starts with lua/writes.lua, and so answers with its group's count of
	// writes before its own reply.
	counted bool
}

func newScript(source string) *script {
	return &script{source: source, digest: redis.NewScript(source).Hash()}
}

type scripts struct {
	take, change, repair, due, marker, registry, renew, put, debts, position, lead, identify, clock *script
}

// newScripts joins the Lua files, and fills in the numbers that Go defines. Tests edit the result.
func newScripts(edit ...string) scripts {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	fill := strings.NewReplacer(append(edit,
		"$UNBOUNDED", number(policy.Unbounded),
		"$HIGHEST_CAP", number(policy.UnboundedMoney),
		"$BUCKET_LENGTH", strconv.Itoa(len(redisKeys.buckets[0])),
		"$WHOLE", number(int64(policy.Whole)),
		"$RETURNED_FOR", number(returnedFor.Microseconds()),
		"$MAX_QUEUE", number(maxQueue),
		"$LINGER", number(Linger.Microseconds()),
		"$DEBT_LIFE", number(DebtLife.Microseconds()),
		"$PREVIOUS_FOR", number(PreviousFor.Microseconds()),
		"$KEY_LIFE", number(KeyLife.Microseconds()),
		"$LONGEST_WAIT", number(longestWait.Microseconds()),
		"$SLIDING_SLICES", number(slidingSlices),
		"$QUOTA_LEASE_PARTS", number(quotaLeaseParts),
		"$RATE_LEASE_PARTS", number(rateLeaseParts),
		"$GRANT_LIFE", number(GrantLife.Microseconds()),
		"$LONGEST_LEASE", number(LongestLease.Microseconds()),
		"$RETURN_TIME", number(returnTime.Microseconds()),
		"$SEAL_DELAY", number(sealDelay.Microseconds()),
		"$RECALL_PAUSE", number(recallPause.Microseconds()),
		"$RECALL_LIFE", number(recallLife.Microseconds()),
		"$MAX_RECALLS", number(maxRecalls),
		"$ALIVE_FOR", number(aliveFor.Microseconds()),
		"$REGISTERED_FOR", number(registeredFor.Microseconds()),
		"$MAX_SKEW", number(defaults.MaxSkew.Microseconds()),
	)...)
	read := func(names ...string) string {
		var text strings.Builder
		for _, name := range names {
			part, err := fs.ReadFile(luaFiles, "lua/"+name+".lua")
			if err != nil {
				panic(err)
			}
			text.Write(part)
		}
		return fill.Replace(text.String())
	}
	join := func(names ...string) *script {
		s := newScript(read("prelude", "writes") + "return {writes, (function()\n" + read(names...) + "end)()}\n")
		s.counted = true
		return s
	}
	return scripts{
		take: join("big", "lease", "quota", "cap", "rate", "share", "debt", "slots", "usual", "take"), change: join("big", "lease", "quota", "rate", "share", "change"),
		repair: join("big", "lease", "quota", "repair"), put: join("big", "lease", "quota", "cap", "rate", "share", "debt", "put"), position: join("big", "lease", "quota", "position"),
		due: join("big", "lease", "quota", "due"), marker: join("marker"), registry: join("registry"), renew: join("renew"),
		lead: join("lead"), debts: join("big", "lease", "quota", "debt", "debts"), identify: newScript(read("prelude", "identify")), clock: join("clock"),
	}
}

// call is one run of a script. Its keys are all in one bucket, or the server is not a Cluster.
type call struct {
	script     *script
	keys, args []string
	// identify asks for the server to be identified first, even if nothing suggests that it has changed.
	identify bool
	reply    reply
}

// run sends the calls in one pipeline, and leaves each one's answer or error in its reply.
func (r *Redis) run(ctx context.Context, calls ...*call) {
	r.sendIdentified(ctx, calls, "evalsha")
	// These are the only answers that are safe to follow with a second try: the script did not run.
	// Both suggest that the server is not the one that it was.
	var again []*call
	for _, c := range calls {
		if unknownScript(c.reply.err) || errors.Is(c.reply.err, errWritesLost) {
			c.identify, again = true, append(again, c)
		}
	}
	r.sendIdentified(ctx, again, "eval")
	for _, c := range calls {
		if c.reply.err == nil {
			continue
		}
		if refused(c.reply.err) {
			// A master that is demoted and promoted again may keep its connections.
			r.groupOf(c.keys[0]).identifiedAt.Store(nil)
		}
		c.reply.err = r.failed(ctx, c.reply.err)
	}
}

func unknownScript(err error) bool { return redis.HasErrorPrefix(err, "NOSCRIPT") }

// refused reports whether an error is the server's answer, and not a failure to get one.
func refused(err error) bool {
	var answer redis.Error
	return errors.As(err, &answer)
}

// pipeliner is a client or one of its connections.
type pipeliner interface {
	Pipeline() redis.Pipeliner
}

func (r *Redis) send(ctx context.Context, to pipeliner, calls []*call, command string) {
	if len(calls) == 0 {
		return
	}
	pipeline := to.Pipeline()
	commands := make([]*redis.Cmd, len(calls))
	for i, c := range calls {
		commands[i] = redis.NewCmd(ctx, r.words(c, command)...)
		commands[i].SetFirstKeyPos(3)
		_ = pipeline.Process(ctx, commands[i]) // It only queues.
	}
	_, failure := pipeline.Exec(ctx)
	for i, c := range calls {
		answer, err := commands[i].Result()
		if err == nil && c.script.counted {
			answer, err = r.groupOf(c.keys[0]).noteWrites(answer)
		}
		switch answer := answer.(type) {
		case []any:
			c.reply = reply{items: answer, err: err}
		case int64:
			c.reply = reply{items: []any{answer}, err: err}
		default:
			if err == nil {
				err = errors.Join(errMalformed, failure)
			}
			c.reply = reply{err: err}
		}
	}
}

// words returns a call as an EVAL or EVALSHA command.
func (r *Redis) words(c *call, command string) []any {
	words := make([]any, 0, 5+len(c.keys)+len(c.args))
	// The Cluster client reads the first key to route by, and knows only plain strings.
	words = append(words, command, c.script.digest, len(c.keys), c.keys[0])
	if command == "eval" {
		words[1] = c.script.source
	}
	// A pointer goes into an interface without an allocation.
	for k := 1; k < len(c.keys); k++ {
		words = append(words, &c.keys[k])
	}
	g := r.groupOf(c.keys[0])
	if c.script.counted {
		words[2], words = len(c.keys)+1, append(words, &g.writesKey)
	}
	for a := range c.args {
		words = append(words, &c.args[a])
	}
	if c.script.counted {
		words = append(words, g.writesSeen.Load())
	}
	return words
}

var errMalformed = errors.New("a reply or a stored value is not in the format that this build writes")

// reply reads a script's answer item by item. After an error it yields zeros.
type reply struct {
	items []any
	err   error
}

func next[T int64 | string](r *reply) (item T) {
	ok := false
	if len(r.items) > 0 {
		item, ok = r.items[0].(T)
		r.items = r.items[1:]
	}
	r.check(ok)
	return item
}

func (r *reply) check(ok bool) {
	if !ok && r.err == nil {
		r.err = errMalformed
	}
}

// number cuts the first number off fields.
func (r *reply) number(fields *string) int64 { return r.inBase(10, fields) }

func (r *reply) instant(fields *string) policy.Instant { return policy.Instant(r.number(fields)) }

func (r *reply) inBase(base int, fields *string) int64 {
	var digits string
	digits, *fields, _ = strings.Cut(*fields, " ")
	n, err := strconv.ParseInt(digits, base, 64)
	r.check(err == nil)
	return n
}

// numberOr returns the next item if that is a number. Otherwise the script has left it out, and it is the usual one.
func (r *reply) numberOr(usual int64) int64 {
	if len(r.items) > 0 {
		if n, is := r.items[0].(int64); is {
			r.items = r.items[1:]
			return n
		}
	}
	return usual
}

// marks reads a rate's string.
func (r *reply) marks(into marks) marks {
	for fields := next[string](r); fields != "" && r.err == nil; {
		into = append(into, mark{policy.Instant(r.number(&fields)), r.number(&fields)})
	}
	return into
}

// state reads a quota counter's string.
func (r *reply) state(of ledger.AccountWindow) State {
	s := State{AccountWindow: of}
	fields := next[string](r)
	if fields == "" {
		return s
	}
	s.Exists, s.Stage, fields = true, Stage(fields[0]), fields[1:]
	s.Since, s.Live, s.Base, s.Granted = policy.Instant(r.number(&fields)), r.number(&fields), r.number(&fields), r.number(&fields)
	fields, unknown := strings.CutPrefix(fields, "? ")
	if !unknown {
		s.Repaid, s.RepaidKnown = r.number(&fields), true
	}
	s.TruedUp, s.Version = policy.Instant(r.inBase(36, &fields)), r.number(&fields)
	s.Epoch = ledger.Epoch(r.inBase(36, &fields)) //nolint:gosec // An epoch is written without a sign.
	fields, note, noted := strings.Cut(fields, "=")
	s.Credit, s.WrittenUnknown = r.credit(fields), s.Version != 0
	if noted && r.number(&note) == s.Version {
		s.Written, s.WrittenUnknown = r.number(&note), false
	}
	return s
}

// name returns an epoch or a slot as text. Lua only compares them, so they need not fit its numbers.
func name[T ~uint64](id T) string { return strconv.FormatUint(uint64(id), 36) }

func appendNumbers(text []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		text = strconv.AppendInt(append(text, ' '), n, 10)
	}
	return text
}

func (r *Redis) failed(ctx context.Context, err error) error {
	if r.cluster != nil {
		// With redirects off, the client would not notice that a bucket has moved or its master has died.
		r.cluster.ReloadState(ctx)
	}
	return fmt.Errorf("Redis at %s: %w", r.address, explained(err))
}
