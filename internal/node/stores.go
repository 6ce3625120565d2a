package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"quotaledger/internal/config"
	"quotaledger/internal/tenants"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// connectWait is how long a store has to answer at start.
const connectWait = 10 * time.Second

// Stores reaches the stores of a config, each when it is first asked for. It is for one goroutine;
// what it returns is safe for many.
type Stores struct {
	Config config.Config
	Logger *slog.Logger
	// MustExist makes a missing topic an error, where it would be created.
	MustExist bool

	// serving is set in a node, and not in a command.
	serving    bool
	clickHouse *clickhouse.Store
	// optional is what optionalClickHouse returns.
	optional *clickhouse.Store
	log      *kafka.Log
	releases *release.Log
	counters *counter.Redis
	follower *release.Follower
	history  *policy.History
	// following is what the follower is made with. A command keeps nothing on disk.
	following release.FollowerOptions
	// migrated says that the migrations have been applied through clickHouse.
	migrated bool
	// closers are called last first, so that a connection outlives whatever uses it.
	closers []func()
}

// Close drops every connection.
func (s *Stores) Close() {
	for _, closeOne := range slices.Backward(s.closers) {
		closeOne()
	}
	s.closers = nil
}

func unset(store, key string) error {
	return fmt.Errorf("no %s is configured: name the config (--config or QUOTALEDGER_CONFIG; `dev` writes one to its data folder) "+
		"and your overlay, if you have one (--overlay or QUOTALEDGER_OVERLAY), or pass --%s", store, key)
}

// ClickHouse returns the ledger's database, after checking that it answers.
func (s *Stores) ClickHouse(ctx context.Context) (*clickhouse.Store, error) {
	if s.clickHouse != nil {
		return s.clickHouse, nil
	}
	var err error
	s.clickHouse, err = s.newClickHouse(s.Config.ClickHouse, connecting(ctx))
	return s.clickHouse, err
}

// migratedClickHouse is ClickHouse with its migrations applied, which is done once however many roles ask.
func (s *Stores) migratedClickHouse(ctx context.Context) (*clickhouse.Store, error) {
	store, err := s.ClickHouse(ctx)
	if err == nil && !s.migrated {
		err = store.Migrate(ctx)
		s.migrated = err == nil
	}
	return store, err
}

// ReadOnlyClickHouse is ClickHouse as the read-only user, if the config has one.
func (s *Stores) ReadOnlyClickHouse(ctx context.Context) (*clickhouse.Store, error) {
	if s.Config.ClickHouseReadOnly == "" {
		return s.ClickHouse(ctx)
	}
	return s.newClickHouse(s.Config.ClickHouseReadOnly, connecting(ctx))
}

// optionalClickHouse is for work that goes on without ClickHouse. It does no I/O, and is nil unless the config has a usable one.
func (s *Stores) optionalClickHouse() *clickhouse.Store {
	if s.optional == nil && s.Config.ClickHouse != "" {
		var err error
		if s.optional, err = s.newClickHouse(s.Config.ClickHouse, clickhouse.New); err != nil {
			s.Logger.Warn("going on without ClickHouse", "cause", err)
		}
	}
	return s.optional
}

// TenantLedger returns what tells which tenants have usage, or nil without ClickHouse. Kafka must have been reached.
func (s *Stores) TenantLedger() *tenants.Ledger {
	store := s.optionalClickHouse()
	if store == nil {
		return nil
	}
	return &tenants.Ledger{Store: store, Kafka: s.log.Config(), Logger: s.Logger}
}

// newClickHouse makes a pool of connections to url, which Close closes. open is clickhouse.New where
// the server need not answer yet, and otherwise comes from connecting.
func (s *Stores) newClickHouse(url string, open func(clickhouse.Config) (*clickhouse.Store, error)) (*clickhouse.Store, error) {
	if url == "" {
		return nil, unset("ClickHouse", "clickhouse")
	}
	secure, err := s.Config.ClickHouseTLS.Client()
	if err != nil {
		return nil, fmt.Errorf("clickhouse_tls: %w", err)
	}
	store, err := open(clickhouse.Config{URL: url, TLS: secure, Cluster: s.Config.ClickHouseCluster})
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func() { _ = store.Close() })
	return store, nil
}

// connecting returns a constructor that fails unless ClickHouse answers within connectWait.
func connecting(ctx context.Context) func(clickhouse.Config) (*clickhouse.Store, error) {
	return func(c clickhouse.Config) (*clickhouse.Store, error) {
		ctx, cancel := context.WithTimeout(ctx, connectWait)
		defer cancel()
		return clickhouse.Open(ctx, c)
	}
}

// Kafka returns the log, after checking that its brokers answer and creating its missing topics.
func (s *Stores) Kafka(ctx context.Context) (*kafka.Log, error) {
	log, err := s.kafkaUnchecked()
	if err != nil {
		return nil, err
	}
	return checkKafka(ctx, log)
}

func checkKafka(ctx context.Context, log *kafka.Log) (*kafka.Log, error) {
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	if err := log.Ping(ctx); err != nil {
		return nil, err
	}
	return log, log.CreateTopics(ctx)
}

func (s *Stores) kafkaUnchecked() (*kafka.Log, error) {
	if s.log != nil {
		return s.log, nil
	}
	c := s.Config
	if len(c.Kafka) == 0 {
		return nil, unset("Kafka", "kafka")
	}
	secure, err := c.KafkaTLS.Client()
	if err != nil {
		return nil, fmt.Errorf("kafka_tls: %w", err)
	}
	s.log, err = kafka.New(kafka.Config{
		Brokers: c.Kafka, TLS: secure, SASL: kafka.SASL(c.KafkaSASL), MustExist: s.MustExist,
		Prefix: c.Topics.Prefix, Partitions: c.Topics.Partitions, Replication: c.Topics.Replication, Retention: c.Topics.Retention,
	})
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, s.log.Close)
	return s.log, nil
}

// Counters returns the region's Redis, after checking its version and the user's rights. It does not use
// counter.Open, which closes the client on a failure: an enforcer that restarts in an outage keeps using it.
func (s *Stores) Counters(ctx context.Context) (*counter.Redis, error) {
	counters, err := s.countersUnchecked()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	if err := counters.Check(ctx); err != nil {
		return nil, err
	}
	return counters, nil
}

func (s *Stores) countersUnchecked() (*counter.Redis, error) {
	if s.counters != nil {
		return s.counters, nil
	}
	if s.Config.Redis == "" {
		return nil, unset("Redis", "redis")
	}
	secure, err := s.Config.RedisTLS.Client()
	if err != nil {
		return nil, fmt.Errorf("redis_tls: %w", err)
	}
	counters, err := counter.New(counter.Config{URL: s.Config.Redis, TLS: secure})
	if err != nil {
		return nil, err
	}
	s.counters, s.closers = counters, append(s.closers, func() { _ = counters.Close() })
	return counters, nil
}

// Releases returns the releases and tenant records, as the config's trusted keys see them.
func (s *Stores) Releases(ctx context.Context) (*release.Log, error) {
	if _, err := s.Kafka(ctx); err != nil {
		return nil, err
	}
	log, err := s.releasesUnchecked()
	if err != nil {
		return nil, err
	}
	return log.AskingOfUsage(s.TenantLedger().Unused), nil
}

func (s *Stores) releasesUnchecked() (*release.Log, error) {
	if s.releases != nil {
		return s.releases, nil
	}
	log, err := s.kafkaUnchecked()
	if err != nil {
		return nil, err
	}
	if len(s.Config.Keys.Trusted) == 0 {
		return nil, errors.New("keys.trusted is empty, so no release would count; `policy keygen` makes a key and prints its line")
	}
	s.releases, err = release.NewLog(log, s.Config.Keys.Trusted)
	return s.releases, err
}

// History returns every release and tenant record that the log has now, and the follower that can bring it later ones.
func (s *Stores) History(ctx context.Context) (*policy.History, *release.Follower, error) {
	if _, err := s.Kafka(ctx); err != nil {
		return nil, nil, err
	}
	if err := s.follow(); err != nil {
		return nil, nil, err
	}
	return s.history, s.follower, s.follower.CatchUp(ctx)
}

// follow makes the process's one follower.
func (s *Stores) follow() error {
	if s.follower != nil {
		return nil
	}
	releases, err := s.releasesUnchecked()
	if err != nil {
		return err
	}
	private := s.Config.Keys.Private
	history := policy.NewHistory(policy.PrivateKey{ID: private.ID, Secret: []byte(private.Value)})
	s.following.Logger = s.Logger
	follower, err := releases.Follow(history, s.following)
	if err != nil {
		return err
	}
	s.history, s.follower, s.closers = history, follower, append(s.closers, follower.Close)
	return nil
}
