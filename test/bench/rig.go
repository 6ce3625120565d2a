package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"

	"quotaledger/internal/config"
	"quotaledger/internal/embedded"
	"quotaledger/internal/node"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/release"
	"quotaledger/test/servers"
)

// longestWait bounds every wait. Only a failing run uses it up.
const longestWait = 10 * time.Minute

const roomyRate = "100000000/second"

// Every check matches a rate and a daily quota, and neither ever denies.
const benchPlan = `
plans:
  bench:
    limits:
      rate: {rate: ` + roomyRate + `}
      daily: {quota: 1000000000000/day}
`

const standardPolicy = "default_plan: bench" + benchPlan

// rig is a whole system with the default settings: the stores, enforcers, and one process for the other roles.
type rig struct {
	options
	dir string

	redis      *servers.Redis
	kafka      *servers.Kafka
	clickHouse *embedded.Stores
	stores     *node.Stores
	ledger     *clickhouse.Store
	counters   *counter.Redis

	back *server
	// api is nil unless a part has started a process with that role.
	api       *server
	enforcers []*server
	started   []*server
}

// server is a process that the rig started.
type server struct {
	servers.Process
	name string
	web  string
	conn *grpc.ClientConn
}

// withRig starts a system for one use.
func withRig(ctx context.Context, o options, policy string, use func(*rig) error) error {
	dir, err := os.MkdirTemp("", "quotaledger-bench-")
	if err != nil {
		return err
	}
	r := &rig{options: o, dir: dir}
	if err = r.start(ctx, policy); err == nil {
		err = use(r)
	}
	r.stop()
	if err != nil {
		return fmt.Errorf("%w\nlogs and data are in %s", err, dir)
	}
	return os.RemoveAll(dir)
}

func (r *rig) start(ctx context.Context, policy string) (err error) {
	if r.redis, err = servers.StartRedis(r.dir, nil); err != nil {
		return err
	}
	if r.kafka, err = servers.StartKafka(filepath.Join(r.dir, "kafka"), nil); err != nil {
		return err
	}
	if r.clickHouse, err = embedded.Start(ctx, embedded.Options{Dir: r.dir, NoRedis: true, NoKafka: true}); err != nil {
		return err
	}
	keys, err := release.ThrowawayKeys(filepath.Join(r.dir, "keys"))
	if err != nil {
		return err
	}
	c := config.Default()
	c.Redis, c.Kafka, c.ClickHouse = r.redis.URL(), r.kafka.Brokers(), r.clickHouse.ClickHouse.URL()
	c.Keys.Trusted, c.Keys.Tickets = keys.Trust, []config.Secret{config.NewSecret("bench")}
	c.Keys.Tenants = filepath.Join(r.dir, "keys", "tenants.key")
	if r.tune != nil {
		r.tune(&c)
	}
	r.stores = &node.Stores{Config: c, Logger: slog.New(slog.DiscardHandler)}
	releases, err := r.stores.Releases(ctx)
	if err != nil {
		return err
	}
	var errs [4]error
	_, _, errs[0] = keys.PublishIfChanged(ctx, releases, "policy.yaml", []byte(policy))
	r.ledger, errs[1] = r.stores.ClickHouse(ctx)
	r.counters, errs[2] = r.stores.Counters(ctx)
	errs[3] = c.Write(filepath.Join(r.dir, "config.yaml"))
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if r.back, err = r.serve("back", r.roles); err != nil {
		return err
	}
	if err := await(ctx, "Redis is proven", r.counters.Proven); err != nil {
		return err
	}
	return r.addEnforcer()
}

func (r *rig) addEnforcer() error {
	s, err := r.serve(fmt.Sprint("enforcer-", len(r.enforcers)), "enforcer")
	r.enforcers = append(r.enforcers, s)
	return err
}

func (r *rig) serve(name, roles string) (*server, error) {
	return r.launch(name, func(s *server, address string) {
		s.Args = []string{r.binary, "serve", "--role", roles, "--config", filepath.Join(r.dir, "config.yaml"),
			"--data", filepath.Join(r.dir, name), "--grpc", address, "--http", s.web}
		s.Ready = servers.Answers("http://" + s.web + "/readyz")
	})
}

func (r *rig) startEmpty() (*server, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return r.launch("empty", func(s *server, address string) {
		s.Args = []string{self, "-empty", address}
		s.Ready = servers.Listens(address)
	})
}

func (r *rig) launch(name string, describe func(s *server, address string)) (*server, error) {
	address, err := servers.FreeAddr()
	if err != nil {
		return nil, err
	}
	s := &server{name: name}
	if s.conn, err = dial(address); err != nil {
		return nil, err
	}
	r.started = append(r.started, s)
	if s.web, err = servers.FreeAddr(); err != nil {
		return nil, err
	}
	s.Log = filepath.Join(r.dir, name+".log")
	describe(s, address)
	return s, s.Start()
}

func dial(address string) (*grpc.ClientConn, error) {
	return node.Dial(config.Config{GRPC: address}, 0)
}

func (r *rig) stop() {
	for _, s := range r.started {
		_ = s.conn.Close() // Nothing is under way on it.
		s.Kill()
	}
	if r.stores != nil {
		r.stores.Close()
	}
	if r.clickHouse != nil {
		_ = r.clickHouse.Close() // It only unlocks the folder.
	}
	if r.kafka != nil {
		r.kafka.Kill()
	}
	if r.redis != nil {
		r.redis.Kill()
	}
}

func await(ctx context.Context, what string, holds func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	for {
		if done, err := holds(ctx); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting until %s: %w", what, ctx.Err())
		case <-time.After(250 * time.Millisecond):
		}
	}
}
