package counter

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"quotaledger/policy"
)

func (r *Redis) registryCall(args ...string) *call {
	root := r.keys.root + "{r}"
	keys := []string{root + "born", root + "streams", root + "alive", root + "drained", root + "recalling", r.jobKey("reconciler"), r.jobKey(restJob)}
	return &call{script: r.scripts.registry, keys: keys, args: args}
}

// Renew registers an enforcer's streams. In a Cluster it asks only one bucket of each server, unless it reads the recalls.
func (r *Redis) Renew(ctx context.Context, renewal Renewal) (Pulse, error) {
	renew := r.registryCall(renewal.Enforcer, "0")
	if renewal.Recalls {
		renew.args[1] = "1"
	}
	renewal.streams(func(stream string, live bool) {
		flag, drained := "0", "0"
		if live {
			flag, drained = "1", strconv.FormatInt(int64(renewal.Drained), 10)
		}
		renew.args = append(renew.args, stream, flag, drained)
	})
	markers := newBatch(r.scripts.renew, func(int) ([]string, []string) { return nil, nil })
	var oneOfEachServer []int
	asked := map[string]bool{}
	for bucket := range Buckets {
		server, err := r.serverOf(ctx, bucket)
		if err != nil {
			return Pulse{}, r.failed(ctx, err)
		}
		if r.cluster == nil && !renewal.ClockOnly || renewal.Recalls || !asked[server] {
			markers.add(bucket, r.group(bucket), r.keys.markers[bucket:bucket+1])
		}
		if !asked[server] {
			asked[server], oneOfEachServer = true, append(oneOfEachServer, bucket)
		}
	}
	agreed := r.compareClocks(ctx, oneOfEachServer, renewal.Clock)
	r.run(ctx, append(markers.calls, renew)...)
	pulse := Pulse{Now: policy.Instant(next[int64](&renew.reply)), Agreed: agreed, Proven: true}
	next[int64](&renew.reply)
	pulse.Enforcers = int(next[int64](&renew.reply))
	lasting := next[int64](&renew.reply) == 1 && renewal.Recalls
	pulse.Rest = time.Duration(next[int64](&renew.reply)) * time.Microsecond
	if renew.reply.err != nil {
		return Pulse{}, renew.reply.err
	}
	recalls := Recalls{Earliest: policy.Forever}
	for _, c := range markers.calls {
		now := policy.Instant(next[int64](&c.reply))
		recalls.Earliest, recalls.Latest = min(recalls.Earliest, now), max(recalls.Latest, now)
		// A server that does not answer is unproven; the renewal itself has worked.
		pulse.Proven = next[int64](&c.reply) == 1 && pulse.Proven
		for lasting && len(c.reply.items) > 0 {
			recall, ok := r.keys.accountOf(next[string](&c.reply))
			recalls.Accounts = append(recalls.Accounts, recall)
			lasting = ok && len(recalls.Accounts) <= maxRecalls
		}
		lasting = lasting && c.reply.err == nil
	}
	if lasting {
		pulse.Recalls = &recalls
	}
	return pulse, nil
}

// Registry returns the streams that enforcers have renewed.
func (r *Redis) Registry(ctx context.Context) (Registry, error) {
	list := r.registryCall()
	r.run(ctx, list)
	reply := &list.reply
	registry := Registry{Now: policy.Instant(next[int64](reply)), Since: policy.Instant(next[int64](reply))}
	next[int64](reply)
	for len(reply.items) > 0 {
		stream, fields := next[string](reply), next[string](reply)
		s := Registration{Stream: stream, Live: reply.number(&fields) == 1}
		s.First, s.Renewed = policy.Instant(reply.number(&fields)), policy.Instant(reply.number(&fields))
		s.Enforcer, s.Drained = fields, policy.Instant(next[int64](reply))
		registry.Streams = append(registry.Streams, s)
	}
	if reply.err != nil {
		return Registry{}, reply.err
	}
	slices.SortFunc(registry.Streams, func(a, b Registration) int { return strings.Compare(a.Stream, b.Stream) })
	return registry, nil
}
