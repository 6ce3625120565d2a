package node

import (
	"context"
	"math"
	"time"

	"quotaledger/internal/trial"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// coverageWait bounds what a scrape waits for ClickHouse.
const coverageWait = 2 * time.Second

// addJudge adds to the recorder role the task that ends shadow and canary trials, and the metrics of releases.
func (n *Node) addJudge(store *clickhouse.Store) error {
	log, err := n.stores.releasesUnchecked()
	if err == nil {
		err = n.stores.follow()
	}
	if err != nil {
		return err
	}
	judge := &trial.Judge{Store: store, Log: log, Follower: n.stores.follower, History: n.stores.history, Logger: n.log}
	n.tasks = append(n.tasks, judge.Run)

	n.metrics.MustRegister(
		total("quotaledger_policy_rollbacks_total", "Releases in the log that went back, by command or by a gate.",
			judge.Follower.Rollbacks),
		gauge("quotaledger_policy_coverage_ratio", "The share of running enforcers that have the release in force; NaN with none, or without ClickHouse.",
			func() float64 { return coverage(store, judge.History) }),
		gauge("quotaledger_trial_version", "The shadow or canary that is running; 0 for none.", func() uint32 { return judge.Comparison().Version }),
		gauge("quotaledger_trial_calls", "Calls that the running trial was compared on.", func() int64 { return judge.Comparison().Calls }),
		gauge("quotaledger_trial_newly_denied_calls", "Calls that the running trial denies beyond the live release.",
			func() int64 { return judge.Comparison().NewlyDenied }),
		gauge("quotaledger_trial_lag_seconds", "How far behind the running trial's comparison is.", func() float64 {
			if c := judge.Comparison(); c.Version != 0 {
				return time.Since(c.Through.Time()).Seconds()
			}
			return 0
		}),
	)
	return nil
}

func coverage(store *clickhouse.Store, history *policy.History) float64 {
	ctx, cancel := context.WithTimeout(context.Background(), coverageWait)
	defer cancel()
	now := policy.InstantOf(time.Now())
	c, err := trial.ReadCoverage(ctx, store, history.Version(now), now)
	if c = c.Running(); err != nil || len(c.Enforcers) == 0 {
		return math.NaN()
	}
	return float64(c.Current()) / float64(len(c.Enforcers))
}
