// Package node wires the roles to their stores and ports, and starts and stops them in the order that loses nothing.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"

	"quotaledger/enforcer"
	"quotaledger/enforcer/door"
	"quotaledger/internal/config"
	"quotaledger/internal/loop"
	"quotaledger/internal/skew"
	"quotaledger/ledger/release"
)

// Role is a job that a process can do.
type Role string

// The roles.
const (
	Enforcer   Role = "enforcer"
	Recorder   Role = "recorder"
	Reconciler Role = "reconciler"
	Biller     Role = "biller"
	Signup     Role = "signup"
	API        Role = "api"
	Console    Role = "console"
)

// Roles lists every role, in the order in which they start.
var Roles = []Role{Recorder, Reconciler, Biller, Signup, API, Console, Enforcer}

// ballastBytes are allocated and never touched. They take no memory, but keep the collector from running
// dozens of times a second on a small heap; unlike a higher GOGC, they do not multiply a large one.
const ballastBytes = 64 << 20

// Options say what a node does.
type Options struct {
	// Config's data folder, if it names one, must be locked by the caller.
	Config config.Config
	Roles  []Role
	Logger *slog.Logger
	// AnyGRPCPort and AnyHTTPPort each listen on a free port if the config's is taken.
	AnyGRPCPort, AnyHTTPPort bool
	// Alone counts every limit whole in this process's Redis, whatever regions the policy names.
	Alone  bool
	Reload Reload
}

// Node is one process's roles.
type Node struct {
	Addresses

	options Options
	config  config.Config
	log     *slog.Logger
	stores  *Stores
	metrics *prometheus.Registry
	ports   *ports

	// tasks are the roles' background work. They are stopped only after the calls in progress have been answered.
	tasks    []func(context.Context) error
	enforcer *enforcer.Enforcer
	draining atomic.Bool
	ballast  []byte
}

// New connects the roles to their stores and opens the ports. ctx bounds only this start. The caller must Run the node.
func New(ctx context.Context, o Options) (*Node, error) {
	n := &Node{options: o, config: o.Config, log: o.Logger, stores: &Stores{Config: o.Config, Logger: o.Logger, serving: true}, metrics: prometheus.NewRegistry()}
	n.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	n.ballast = make([]byte, ballastBytes)
	var err error
	if n.ports, err = listen(o); err != nil {
		return nil, err
	}
	n.metrics.MustRegister(n.ports.guard.Metrics())
	n.Addresses = n.ports.addresses()
	if err := n.wire(ctx, o.Roles); err != nil {
		n.ports.close()
		n.closeEnforcer(ctx)
		n.stores.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) wire(ctx context.Context, roles []Role) error {
	limitMemory()

	// The roles share one follower, made by whichever asks first.
	n.stores.following = release.FollowerOptions{
		Confirm: true, NoSavedReleases: !slices.Contains(roles, Enforcer),
		NoAuthors: !slices.Contains(roles, Signup) && !slices.Contains(roles, API) && !slices.Contains(roles, Console),
	}
	if n.config.Data != "" {
		n.stores.following.Dir = filepath.Join(n.config.Data, "releases")
	}
	if slices.Contains(roles, Enforcer) {
		if err := n.followOnDisk(); err != nil {
			return err
		}
	}
	if err := n.checkKafkaRights(ctx, roles); err != nil {
		return err
	}
	add := map[Role]func(context.Context) error{
		Enforcer: n.addEnforcer, Recorder: n.addRecorder, Reconciler: n.addReconciler, Biller: n.addBiller,
		Signup: n.addSignup, API: n.addAPI, Console: n.addConsole,
	}
	for _, role := range Roles {
		if !slices.Contains(roles, role) {
			continue
		}
		if err := add[role](ctx); err != nil {
			return fmt.Errorf("%s: %w", role, err)
		}
	}
	if follower := n.stores.follower; follower != nil {
		n.tasks = append(n.tasks, follower.Run)
		n.metrics.MustRegister(
			gauge("quotaledger_untrusted_keys", "Keys whose releases or tenant records this process ignores, because keys.trusted lacks them.",
				func() int64 { return int64(follower.UntrustedKeys()) }),
			whether("quotaledger_history_incomplete", "1 while this process holds other releases or tenant records than a new start would read; its log says why.",
				func() bool { return follower.Incomplete() != nil }),
		)
	}
	n.addReloader()
	probes := door.NewProbes(n.Ready, n.metrics)
	probes.Register(n.ports.grpc)
	probes.Mount(n.ports.mux)
	if err := n.ports.finishRoutes(); err != nil {
		return err
	}
	if n.config.Data == "" {
		return nil
	}
	return n.announce(n.config.Data)
}

// Ready returns why the node should be sent no calls, or nil.
func (n *Node) Ready() error {
	switch {
	case n.draining.Load():
		return errors.New("the process is stopping")
	case n.enforcer != nil:
		return n.enforcer.Ready()
	}
	return nil
}

// Run serves until ctx ends or a role fails. If the enforcer needs a new stream, Run starts every role
// afresh on the same ports, and no longer keeps n up to date.
func (n *Node) Run(ctx context.Context) error {
	for {
		err := n.serve(ctx)
		if !errors.Is(err, skew.ErrWentBack) {
			return err
		}
		n.log.Warn("starting again", "cause", err)
		again := n.options
		again.Config.GRPC, again.Config.HTTP = n.GRPC, n.HTTP
		if n, err = New(ctx, again); err != nil {
			return err
		}
	}
}

// serve ends by answering the calls in progress, closing the enforcer's stream, and stopping the other roles.
func (n *Node) serve(ctx context.Context) error {
	defer n.stores.Close()
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	tasks, work := errgroup.WithContext(work)
	for _, task := range n.tasks {
		tasks.Go(func() error {
			if err := task(work); work.Err() == nil {
				return err
			}
			return nil
		})
	}
	tasks.Go(n.ports.serveGRPC)
	tasks.Go(n.ports.serveHTTP)
	n.log.Info("listening", "grpc", n.GRPC, "http", n.HTTP)

	select {
	case <-ctx.Done():
	case <-work.Done():
	}
	n.draining.Store(true)
	n.ports.drain(ctx)
	stopWork()
	err := tasks.Wait()
	n.closeEnforcer(ctx)
	return err
}

// task makes a job one of a node's tasks.
func task(job loop.Job) func(context.Context) error {
	return func(ctx context.Context) error {
		job.Run(ctx)
		return nil
	}
}
