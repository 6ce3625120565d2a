// Package dev runs every role in one process, on embedded stores, with a policy file that is
// published again whenever it changes.
package dev

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/config"
	"quotaledger/internal/embedded"
	"quotaledger/internal/node"
	"quotaledger/ledger/release"
)

// Options say what to run.
type Options struct {
	// Config needs a data folder. A store that it leaves out is embedded.
	Config config.Config
	// Policy is the file to publish. It may be empty if the log has a release already.
	Policy  string
	AnyPort bool
	// Reload need not know of the folder's own keys, which stay trusted.
	Reload   node.Reload
	Logger   *slog.Logger
	Progress io.Writer
}

// System is a running dev.
type System struct {
	// Config is what the file at ConfigPath holds: all that another command needs to reach the system.
	Config     config.Config
	ConfigPath string
	Embedded   *embedded.Stores
}

// ConfigPath returns where dev writes the config of a data folder.
func ConfigPath(dir string) string { return filepath.Join(dir, "config.yaml") }

// Run starts the system and calls use once it is ready. It stops when ctx ends, or when use returns.
func Run(ctx context.Context, o Options, use func(context.Context, *System) error) error {
	c := o.Config
	var err error
	if c.Data, err = filepath.Abs(c.Data); err != nil {
		return err
	}
	unlock, err := node.LockFolder(c.Data)
	if err != nil {
		return err
	}
	defer unlock()
	system := &System{ConfigPath: ConfigPath(c.Data)}
	keys, err := addKeys(&c, system.ConfigPath, o.Policy)
	if err != nil {
		return err
	}
	if system.Embedded, err = addStores(ctx, &c, o.Progress); err != nil {
		return err
	}
	defer func() { _ = system.Embedded.Close() }()

	stores := &node.Stores{Config: c, Logger: o.Logger}
	defer stores.Close()
	releases, err := stores.Releases(ctx)
	if err != nil {
		return err
	}
	file := &policyFile{path: o.Policy, keys: keys, releases: releases, log: o.Logger}
	if err := file.publishFirst(ctx); err != nil {
		return err
	}
	reload := o.Reload
	reload.Load = func() (config.Config, error) {
		c, err := o.Reload.Load()
		trustAlso(&c, keys.Trust)
		return c, err
	}
	roles, err := node.New(ctx, node.Options{Reload: reload, Config: c, Roles: node.Roles, Logger: o.Logger, AnyGRPCPort: o.AnyPort, AnyHTTPPort: o.AnyPort, Alone: len(c.Regions) == 0})
	if err != nil {
		return err
	}
	// Another process that reads this config needs a folder of its own.
	c.Data, c.GRPC, c.HTTP = "", roles.GRPC, roles.HTTP
	system.Config = c

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return roles.Run(ctx) })
	group.Go(func() error { file.watch(ctx); return nil })
	group.Go(func() error {
		defer stop()
		if !awaitReady(ctx, roles) {
			return nil
		}
		if err := c.Write(system.ConfigPath); err != nil {
			return err
		}
		return use(ctx, system)
	})
	return group.Wait()
}

// addKeys gives c the folder's keys, which are made on its first run.
func addKeys(c *config.Config, configPath, policyPath string) (release.Throwaway, error) {
	earlier := config.Config{}
	err := earlier.Load(configPath)
	if errors.Is(err, fs.ErrNotExist) {
		earlier.Keys.Tickets, earlier.Keys.Private = []config.Secret{config.NewSecret("dev")}, config.NewSecret("dev")
		// There is no earlier release to fall back on, so a wrong policy need not wait for the stores.
		err = checkFile(policyPath)
	}
	if err != nil {
		return release.Throwaway{}, err
	}
	if len(c.Keys.Tickets) == 0 {
		c.Keys.Tickets = earlier.Keys.Tickets
	}
	if c.Keys.Private.ID == "" {
		c.Keys.Private = earlier.Keys.Private
	}
	dir := filepath.Join(c.Data, "keys")
	c.Keys.Author, c.Keys.Approver, c.Keys.Tenants = filepath.Join(dir, "author.key"), filepath.Join(dir, "approver.key"), filepath.Join(dir, "tenants.key")
	keys, err := release.ThrowawayKeys(dir)
	trustAlso(c, keys.Trust)
	return keys, err
}

func trustAlso(c *config.Config, keys release.Trust) {
	for _, key := range keys {
		if !slices.ContainsFunc(c.Keys.Trusted, func(k release.TrustedKey) bool { return k.Public.Equal(key.Public) }) {
			c.Keys.Trusted = append(c.Keys.Trusted, key)
		}
	}
}

// addStores starts the stores that c leaves out, and names them in c.
func addStores(ctx context.Context, c *config.Config, progress io.Writer) (*embedded.Stores, error) {
	stores, err := embedded.Start(ctx, embedded.Options{
		Dir: filepath.Join(c.Data, "stores"), Progress: progress,
		NoRedis: c.Redis != "", NoKafka: len(c.Kafka) > 0, NoClickHouse: c.ClickHouse != "",
	})
	if err != nil {
		return nil, err
	}
	if stores.Redis != nil {
		c.Redis = stores.Redis.URL()
	}
	if stores.Kafka != nil {
		c.Kafka = stores.Kafka.Brokers()
	}
	if stores.ClickHouse != nil {
		c.ClickHouse, c.ClickHouseReadOnly = stores.ClickHouse.URL(), stores.ClickHouse.ReadOnlyURL()
	}
	return stores, nil
}

// awaitReady reports whether the node became ready before ctx ended.
func awaitReady(ctx context.Context, n *node.Node) bool {
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for n.Ready() != nil {
		select {
		case <-ctx.Done():
			return false
		case <-poll.C:
		}
	}
	return true
}
