package counter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// reportsPerRead bounds one reply at a few megabytes. The rest waits for the next read.
const reportsPerRead = 512

func (r *Redis) putBatch(until policy.Instant) *batch {
	return newBatch(r.scripts.put, func(int) ([]string, []string) { return nil, []string{strconv.FormatInt(int64(until), 10)} })
}

// Put sets and lowers shares, unless the clock has passed until.
func (r *Redis) Put(ctx context.Context, puts []Put, until policy.Instant) ([]Holding, error) {
	b := r.putBatch(until)
	for i := range puts {
		c := &puts[i].Claim
		if err := c.validate(); err != nil {
			return nil, err
		}
		b.add(i, r.group(BucketOf(c.Tenant)), []string{r.keys.of(c.Kind, &c.AccountWindow)}, puts[i].describe())
	}
	holdings := make([]Holding, len(puts))
	err := r.runBatch(ctx, b, func(i int, reply *reply) {
		holdings[i] = Holding{
			Current: next[int64](reply) == 1, Share: policy.Share(next[int64](reply)),
			Whole: next[int64](reply), Used: next[int64](reply), Freed: next[int64](reply),
		}
	})
	return holdings, err
}

func (p *Put) describe() string {
	c, share := &p.Claim, int64(p.Share)
	if p.Opening {
		share = -1
	}
	text := appendNumbers([]byte{kindLetters[c.Kind]}, int64(c.Share), p.Version, share, int64(p.Lowest), p.Fresh, expiryMillis(p.expiry()))
	if c.Kind == Quota {
		if text = appendNumbers(text, c.Terms.Quota, beyond(c.Terms), assumedRepaid(c.Terms)); c.Ceiling.Set {
			text = appendNumbers(text, c.Ceiling.Units)
		}
		return string(text)
	}
	return string(appendNumbers(text, c.Max, int64(c.period()), c.Burst))
}

// Restored records that every share in the shares topic has been put at this version. Stored shares
// with a lower version then count as missing.
func (r *Redis) Restored(ctx context.Context, version int64) error {
	b := r.putBatch(policy.Forever)
	for bucket := range Buckets {
		b.add(bucket, r.group(bucket), r.keys.markers[bucket:bucket+1], strconv.FormatInt(version, 10))
	}
	return r.runBatch(ctx, b, nil)
}

func (r *Redis) reportsKey() string { return r.keys.root + "{r}demands" }

// Report leaves demands for the rebalancer.
func (r *Redis) Report(ctx context.Context, demands []Demand) error {
	pipeline := r.client.Pipeline()
	for chunk := range slices.Chunk(demands, demandsPerReport) {
		report := ledgerv1.Demands{Format: ledger.Format}
		for i := range chunk {
			d := &chunk[i]
			report.Demands = append(report.Demands, &ledgerv1.Demand{
				Account: SplitAccountOf(&d.Claim), Floor: d.Floor, Second: d.Second, Asked: d.Asked, Denied: d.Denied,
				Priority: d.Priority, Used: d.Used, Share: int64(d.Share), Cap: d.Whole,
			})
		}
		value, err := report.MarshalVT()
		if err != nil {
			return err
		}
		pipeline.XAdd(ctx, &redis.XAddArgs{Stream: r.reportsKey(), MaxLen: maxReports, Approx: true, Values: []any{"d", value}})
	}
	pipeline.PExpire(ctx, r.reportsKey(), reportsLife)
	if _, err := pipeline.Exec(ctx); err != nil {
		return r.failed(ctx, err)
	}
	return nil
}

// Demands returns what was reported since the cursor. It passes over a report that it cannot read.
func (r *Redis) Demands(ctx context.Context, since Cursor) (Demands, error) {
	pipeline := r.client.Pipeline()
	now := pipeline.Time(ctx)
	reports := pipeline.XRangeN(ctx, r.reportsKey(), fmt.Sprintf("%d-%d", since.millis, since.next), "+", reportsPerRead)
	if _, err := pipeline.Exec(ctx); err != nil {
		return Demands{}, r.failed(ctx, err)
	}
	all := Demands{Now: policy.InstantOf(now.Val()), Next: since}
	for _, message := range reports.Val() {
		id, fields := strings.Replace(message.ID, "-", " ", 1), reply{}
		if all.Next = (Cursor{fields.number(&id), fields.number(&id) + 1}); fields.err != nil {
			return Demands{}, r.failed(ctx, fields.err)
		}
		var report ledgerv1.Demands
		if value, _ := message.Values["d"].(string); report.UnmarshalVT([]byte(value)) != nil || report.GetFormat() != ledger.Format {
			continue
		}
		for _, d := range report.GetDemands() {
			if claim, err := ClaimOf(d.GetAccount()); err == nil {
				all.Demands = append(all.Demands, Demand{
					Claim: claim, Floor: d.GetFloor(), Second: d.GetSecond(), Asked: d.GetAsked(), Denied: d.GetDenied(),
					Priority: d.GetPriority(), Used: d.GetUsed(), Share: policy.Share(d.GetShare()), Whole: d.GetCap(),
				})
			}
		}
	}
	return all, nil
}

// Lead gives a job to whoever asks first, for as long as they ask again within its life. It only saves
// duplicate work, and is no lock: after a pause or a failover, two may think that the job is theirs.
func (r *Redis) Lead(ctx context.Context, job, who string, life time.Duration) (bool, error) {
	c := &call{script: r.scripts.lead, keys: []string{r.jobKey(job)}, args: []string{who, strconv.FormatInt(life.Microseconds(), 10)}}
	r.run(ctx, c)
	return next[int64](&c.reply) == 1, c.reply.err
}

// Leader returns who has a job, or "".
func (r *Redis) Leader(ctx context.Context, job string) (string, error) {
	who, err := r.client.Get(ctx, r.jobKey(job)).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return "", r.failed(ctx, err)
	}
	return who, nil
}

func (r *Redis) jobKey(job string) string { return r.keys.root + "{r}lead:" + job }
