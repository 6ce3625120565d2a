// Package status looks at each part of a deployment, and says what is wrong and what to do about it.
package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"
	rpcstatus "google.golang.org/grpc/status"

	"quotaledger/internal/defaults"
	"quotaledger/internal/health"
	"quotaledger/internal/node"
	"quotaledger/internal/trial"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// State is how a part is doing.
type State string

// The states. Only Failing makes the status command fail.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failing State = "failing"
)

// Finding is the state of one part.
type Finding struct {
	Part   string
	State  State
	Detail string
}

const (
	// partWait bounds each look, so that one dead store does not hide the others.
	partWait = 5 * time.Second
	// Beyond these, a person should look.
	maxLag  = 30 * time.Second
	maxSkew = time.Second
)

// Look returns the findings for the stores and the enforcer of a config. It changes nothing, provided
// that the stores have MustExist set.
func Look(ctx context.Context, stores *node.Stores, now func() time.Time) []Finding {
	l := &look{stores: stores, now: now}
	for _, part := range []struct {
		name string
		look func(context.Context) error
	}{{"config", l.config}, {"redis", l.redis}, {"kafka", l.kafka}, {"region's kafka", l.regionalKafka}, {"clickhouse", l.clickHouse}, {"log", l.log}, {"keys", l.keys}, {"sinks", l.sinks}, {"enforcer", l.enforcer}} {
		ctx, cancel := context.WithTimeout(ctx, partWait)
		if err := part.look(ctx); err != nil {
			l.add(part.name, Failing, err.Error())
		}
		cancel()
	}
	return l.findings
}

type look struct {
	stores   *node.Stores
	now      func() time.Time
	findings []Finding
	// unmigrated says that the ledger lacks tables of this version.
	unmigrated bool
}

// cause says why a look at the ledger failed.
func (l *look) cause(err error) string {
	if l.unmigrated {
		return "the ledger has migrations pending; start a recorder"
	}
	return err.Error()
}

func (l *look) add(part string, state State, detail string) {
	l.findings = append(l.findings, Finding{part, state, detail})
}

func (l *look) redis(ctx context.Context) error {
	counters, err := l.stores.Counters(ctx)
	if err != nil {
		return err
	}
	proven, err := counters.Proven(ctx)
	if err != nil {
		return err
	}
	if proven {
		l.add("redis", OK, counters.Address()+", proven")
	} else {
		l.add("redis", Warning, counters.Address()+" is unproven, so quota checks are degraded until a reconciler has proven it")
	}
	if err := l.redisMemory(ctx, counters); err != nil {
		return err
	}
	warning, err := counters.Eviction(ctx)
	if err != nil {
		return err
	}
	if warning != "" {
		l.add("eviction", Warning, warning)
	}
	asked := l.now()
	theirs, err := counters.Time(ctx)
	if err != nil {
		return err
	}
	// Redis read its clock between these two, so a slow answer is no skew.
	switch skew := max(asked.Sub(theirs.Time()), theirs.Time().Sub(l.now())); {
	case skew > defaults.MaxSkew: // That is a fault, which follows.
	case skew > maxSkew:
		l.add("clock", Warning, fmt.Sprintf("this machine is %s from Redis, whose clock stamps the ledger; run NTP on both", skew.Round(100*time.Millisecond)))
	default:
		l.add("clock", OK, fmt.Sprintf("within %s of Redis", maxSkew))
	}
	return l.faults(health.OfRedis(ctx, counters, l.now))
}

func (l *look) kafka(ctx context.Context) error {
	log, err := l.stores.Kafka(ctx)
	if err != nil {
		return err
	}
	l.add("kafka", OK, log.Config().String())
	l.topics(ctx, log, "")
	releases, err := l.stores.Releases(ctx)
	if err != nil {
		return err
	}
	var inForce *release.Release
	latest, err := releases.Walk(ctx, func(r *release.Release) {
		if !trial.Waits(r, policy.InstantOf(l.now())) {
			inForce = r
		}
	}, nil)
	switch {
	case err != nil:
		return err
	case latest == nil:
		l.add("policy", Failing, "no release has been published, so enforcers refuse every call; see `policy publish`")
	case inForce != nil && inForce.Version != latest.Version:
		l.add("policy", OK, describe(inForce)+"; then "+describe(latest))
	default:
		l.add("policy", OK, describe(latest))
	}
	return nil
}

func describe(r *release.Release) string {
	return fmt.Sprintf("release %d, effective %s", r.Version, r.Effective.Time().Format(time.RFC3339))
}

func (l *look) regionalKafka(ctx context.Context) error {
	log, err := l.stores.RegionalKafka(ctx)
	if err != nil || log == nil {
		return err
	}
	l.add("region's kafka", OK, log.Config().String())
	l.topics(ctx, log, "region's ")
	return nil
}

// topics only warns if it cannot look: a principal may lack the right to read a topic's settings.
func (l *look) topics(ctx context.Context, log *kafka.Log, whose string) {
	found, err := log.Inspect(ctx)
	if err != nil {
		l.add(whose+"topics", Warning, err.Error())
		return
	}
	for _, setting := range found.Settings {
		l.add(whose+"topics", Warning, setting)
	}
	if len(found.Settings) == 0 {
		l.add(whose+"topics", OK, "they keep what the config says")
	}
	for _, fault := range found.Replication {
		l.add(whose+"replication", Warning, fault)
	}
	if len(found.Replication) == 0 {
		l.add(whose+"replication", OK, fmt.Sprintf("factor %d; brokers: %d", found.Copies, found.Brokers))
	}
}

func (l *look) clickHouse(ctx context.Context) error {
	store, err := l.stores.ClickHouse(ctx)
	if err != nil {
		return err
	}
	pending, err := store.PendingMigrations(ctx)
	if err != nil {
		return err
	}
	l.add("clickhouse", OK, "answers")
	if l.unmigrated = len(pending) > 0; l.unmigrated {
		l.add("migrations", Failing, fmt.Sprintf("%d pending, from %s on; a recorder of this version applies them when it starts", len(pending), pending[0]))
		return nil
	}
	l.add("migrations", OK, "none pending")
	watermarks, err := store.Watermarks(ctx)
	if err != nil {
		return err
	}
	streams, err := store.OpenStreams(ctx)
	if err != nil {
		return err
	}
	if len(watermarks) == 0 {
		l.add("watermark", Warning, "there is none yet; is a recorder running?")
	}
	for _, w := range watermarks {
		lag := policy.InstantOf(l.now()).Sub(w.Time)
		switch detail := fmt.Sprintf("region %s is complete up to %s, %s ago", w.Region, w.Time.Time().Format(time.RFC3339), lag.Round(100*time.Millisecond)); {
		case w.Time == 0 && slices.ContainsFunc(streams, func(s ledger.Stream) bool {
			return s.Region == w.Region && policy.InstantOf(l.now()).Sub(s.FirstTime) > maxLag
		}):
			l.add("watermark", Failing, fmt.Sprintf("region %s has none, so nothing is repaired or billed; its recorder's log says why", w.Region))
		case w.Time == 0:
			l.add("watermark", Warning, fmt.Sprintf("region %s has none yet; is its recorder running?", w.Region))
		case lag > maxLag:
			l.add("watermark", Failing, detail+"; "+l.holders(ctx, store, w.Region))
		case lag >= -defaults.MaxSkew: // One in the future is a fault, which follows.
			l.add("watermark", OK, detail)
		}
	}
	l.streams(streams)
	if err := l.olderEnforcers(ctx, store, streams); err != nil {
		return err
	}
	return l.faults(health.OfLedger(ctx, store, l.now))
}

// holders says what holds a region's watermark. `streams` lacks an enforcer that has not reached Kafka since it started.
func (l *look) holders(ctx context.Context, store *clickhouse.Store, region string) string {
	// If this fails, the commands that are named below say why.
	coverage, _ := trial.ReadCoverage(ctx, store, 0, policy.InstantOf(l.now()))
	var clauses []string
	for _, e := range coverage.Enforcers {
		if e.Region == region && e.Contact == trial.CutOff {
			clauses = append(clauses, fmt.Sprintf("enforcer %q is running, but is cut off from Kafka", e.Name))
		}
	}
	return strings.Join(append(clauses, "`streams` and `policy status` show what holds it"), "; ")
}

func (l *look) streams(open []ledger.Stream) {
	for _, s := range open {
		if len(s.OpenGaps()) > 0 {
			l.add("streams", Warning, fmt.Sprintf("stream %s of %s lacks entries; `verify` names them", s.Name, s.Enforcer))
		}
		if s.PolicyStale {
			l.add("streams", Warning, fmt.Sprintf("enforcer %s has a stale policy: it cannot reach the releases topic", s.Enforcer))
		}
	}
	l.add("streams", OK, fmt.Sprintf("%d open", len(open)))
}

// enforcer only warns: the config may be that of a machine with no enforcer.
func (l *look) enforcer(ctx context.Context) error {
	address := l.stores.Config.GRPC
	conn, err := node.Dial(l.stores.Config, partWait)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	switch health, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}); {
	case err != nil:
		l.add("enforcer", Warning, "none answers at "+address+": "+rpcstatus.Convert(err).Message())
	case health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING:
		l.add("enforcer", Warning, address+" is not ready; its /readyz says why")
	default:
		l.add("enforcer", OK, address+", ready")
	}
	return nil
}
