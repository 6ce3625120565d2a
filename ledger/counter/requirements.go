package counter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// The oldest Redis that has SET with PXAT.
const oldestMajor, oldestMinor = 6, 2

// keyCommands is each command that this package sends with a key, in a script or not, and the fewest
// arguments that it takes after the key. A test holds it equal to the scripts and to the ACL in docs/redis.md.
var keyCommands = map[string]int{
	"del": 0, "exists": 0, "get": 0, "incr": 0, "mget": 0, "pexpire": 1, "pexpireat": 1, "pttl": 0, "set": 1, "unlink": 0,
	"hdel": 1, "hget": 1, "hgetall": 0, "hset": 2,
	"lrange": 2, "lrem": 2, "rpush": 1,
	"xadd": 3, "xrange": 2,
	"zadd": 2, "zcard": 0, "zcount": 2, "zrange": 2, "zrem": 1, "zremrangebyscore": 2,
}

// probes returns a harmless use of each command that is needed. They touch only the given key.
func probes(key string) [][]any {
	all := [][]any{{"time"}, {"scan", 0, "count", 1}, {"eval", "return 1", 1, key}, {"evalsha", newScript("return 1").digest, 1, key}}
	for _, command := range slices.Sorted(maps.Keys(keyCommands)) {
		// An ACL is checked before the arguments, so these need not make sense.
		all = append(all, slices.Concat([]any{command, key}, slices.Repeat([]any{"x"}, keyCommands[command])), []any{"del", key})
	}
	// A time in the past deletes the key, even for a user who lacks DEL.
	return append(all, []any{"set", key, "x", "pxat", 1})
}

// Check fails if Redis does not answer, is too old, or refuses a command that is needed, and names all
// that is missing. It passes a server that only refuses writes for now, as a full one does.
func (r *Redis) Check(ctx context.Context) error {
	masters, err := r.masters(ctx)
	if err != nil {
		return err
	}
	for _, master := range masters {
		if err := r.checkServer(ctx, master); err != nil {
			return r.failed(ctx, err)
		}
	}
	return nil
}

func (r *Redis) checkServer(ctx context.Context, server redis.Cmdable) error {
	fields, err := info(ctx, server, "server")
	if err != nil {
		return err
	}
	var version [2]int
	_, unreadable := fmt.Sscanf(fields["redis_version"], "%d.%d", &version[0], &version[1])
	if unreadable == nil && slices.Compare(version[:], []int{oldestMajor, oldestMinor}) < 0 {
		return tooOld("its version is " + fields["redis_version"])
	}
	pipeline := server.Pipeline()
	for _, probe := range probes(r.keys.root + "{r}#probe") {
		pipeline.Do(ctx, probe...)
	}
	answers, err := pipeline.Exec(ctx)
	if err != nil && !refused(err) {
		return err
	}
	var missing []string
	for _, answer := range answers {
		switch err := answer.Err(); {
		case err == nil:
		case !refused(err), redis.HasErrorPrefix(err, "NOAUTH"):
			return err
		case forbidden(err) && strings.Contains(err.Error(), " key"):
			missing = append(missing, "~ql:*")
		case forbidden(err), redis.HasErrorPrefix(err, "unknown command"):
			missing = append(missing, "+"+answer.Name())
		case answer.Name() == "set" && redis.HasErrorPrefix(err, "syntax error"):
			return tooOld("its SET has no PXAT")
		}
	}
	if slices.Sort(missing); len(missing) > 0 {
		return fmt.Errorf("this user lacks %s; add that to its ACL, or enable the commands (docs/redis.md has the whole ACL)", strings.Join(slices.Compact(missing), " "))
	}
	return nil
}

func tooOld(sign string) error {
	return fmt.Errorf("%s; upgrade it to %d.%d or later", sign, oldestMajor, oldestMinor)
}

// Fullness returns the bytes in use and the maxmemory of the server that is nearest to its own. Both are
// 0 if none has a limit, or if INFO is not allowed.
func (r *Redis) Fullness(ctx context.Context) (used, limit int64, err error) {
	masters, err := r.masters(ctx)
	if err != nil {
		return 0, 0, err
	}
	for _, master := range masters {
		fields, err := info(ctx, master, "memory")
		if err != nil {
			return 0, 0, r.failed(ctx, err)
		}
		number := func(field string) int64 {
			n, _ := strconv.ParseInt(fields[field], 10, 64) // A field that is missing counts as 0.
			return n
		}
		// Redis leaves its replicas' buffers out when it compares with maxmemory.
		u, l := number("used_memory")-number("mem_not_counted_for_evict"), number("maxmemory")
		if l > 0 && (limit == 0 || float64(u)/float64(l) > float64(used)/float64(limit)) {
			used, limit = u, l
		}
	}
	return used, limit, nil
}

// refusals has the cause of each answer by which a server that runs refuses every script, and the way out.
var refusals = []struct{ code, advice string }{
	{"OOM", "it is at maxmemory, so every check is degraded; raise maxmemory"},
	{"READONLY", errReplica.Error()},
	{"MISCONF", "it cannot save to its disk and refuses writes; free the disk, or turn persistence off, which counters do not need"},
	{"NOREPLICAS", "it has fewer replicas than min-replicas-to-write and refuses writes; bring one back, or lower that setting"},
	{"NOPERM", "its ACL refuses this user; docs/redis.md has the ACL that is needed"},
}

// explained adds the cause and the way out to a refusal.
func explained(err error) error {
	var answer redis.Error
	if !errors.As(err, &answer) {
		return err
	}
	for _, refusal := range refusals {
		// Redis 6 puts the code in the middle of a script's error.
		if strings.Contains(answer.Error(), refusal.code+" ") {
			return fmt.Errorf("%s: %w", refusal.advice, err)
		}
	}
	return err
}
