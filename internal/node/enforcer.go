package node

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"time"

	"quotaledger/enforcer"
	"quotaledger/enforcer/door"
	"quotaledger/ledger/journal"
	"quotaledger/policy"
)

// restartWait is how long an enforcer that has its last good release waits for the stores before it serves without them.
const restartWait = 3 * time.Second

func (n *Node) followOnDisk() error {
	if n.config.Data == "" {
		return errors.New("an enforcer needs a folder for its journal; name one with --data")
	}
	return n.stores.follow()
}

func (n *Node) addEnforcer(ctx context.Context) error {
	c, stores := n.config, n.stores
	if len(c.Keys.Tickets) == 0 {
		return errors.New("keys.tickets is empty; give every enforcer the same ID:SECRET, with a random secret of at least 16 characters")
	}
	if e := c.Enforcer.ExtProc; e.MaxCalls < 0 || e.MaxRequestBytes < 0 || e.BufferBytes < 0 || e.OutputTokens < 0 {
		return errors.New("a setting of enforcer.ext_proc is negative; give a number above 0, or leave it out for its default")
	}
	tracer, err := n.tracer(ctx)
	if err != nil {
		return err
	}
	counters, err := stores.countersUnchecked()
	if err != nil {
		return err
	}
	if err := n.reachStores(ctx); err != nil {
		return err
	}
	if err := n.checkRegionOfRedis(ctx, counters); err != nil {
		return err
	}
	name, err := n.enforcerName()
	if err != nil {
		return err
	}
	entries, err := stores.entriesLog(c.Region)
	if err != nil {
		return err
	}
	entryJournal, err := journal.Open(filepath.Join(c.Data, "journal"), entries, journal.Options{
		Region: c.Region, Enforcer: name, Durability: c.Enforcer.Durability, MaxBytes: c.Enforcer.JournalMax, Logger: n.log,
	})
	if err != nil {
		return err
	}
	var ticketKeys []enforcer.TicketKey
	for _, key := range c.Keys.Tickets {
		ticketKeys = append(ticketKeys, enforcer.TicketKey{ID: key.ID, Secret: []byte(key.Value)})
	}
	settings := enforcer.Config{
		Name: name, History: stores.history, Journal: entryJournal, Counters: counters,
		Dir: filepath.Join(c.Data, "allowances"), TicketKeys: ticketKeys, Stale: stores.follower.Stale,
		AccountBytes: c.Enforcer.AccountBytes, Enforcers: c.Enforcer.Count, RedisWait: c.Enforcer.RedisWait, TicketLife: c.Enforcer.TicketLife, Logger: n.log,
		SealEvery: c.Reconciler.SealEvery,
	}
	if store := stores.optionalClickHouse(); store != nil {
		settings.Recorded = store.Usage
	}
	if err = n.joinRegions(&settings, counters); err == nil {
		n.enforcer, err = enforcer.New(settings)
	}
	if err != nil {
		return errors.Join(err, entryJournal.Close(ctx, policy.InstantOf(time.Now())))
	}
	n.metrics.MustRegister(door.NewCollector(n.enforcer, entryJournal))
	extProc := c.Enforcer.ExtProc
	doors := door.New(n.enforcer, door.Options{
		LegacyHeaders: c.Enforcer.LegacyHeaders, EnvoyMetadata: c.Enforcer.EnvoyMetadata,
		EnvoyHitsHappened: c.Enforcer.EnvoyHitsHappened, ShedAfter: c.Enforcer.ShedAfter, Metrics: n.metrics, Tracer: tracer, Logger: n.log,
		ExtProc: door.ExtProcOptions{
			MaxCalls: extProc.MaxCalls, MaxRequestBytes: extProc.MaxRequestBytes, BufferBytes: extProc.BufferBytes, OutputTokens: extProc.OutputTokens,
		},
	})
	n.ports.awaitLongCalls = func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, extProc.Drain)
		defer cancel()
		doors.AwaitCalls(ctx)
	}
	doors.Register(n.ports.grpc)
	doors.Mount(n.ports.mux)
	n.tasks = append(n.tasks, n.enforcer.Run)
	return nil
}

// reachStores fails a first start on a store that does not answer, which is most likely a wrong
// address. An enforcer that has served before must come back in the middle of an outage.
func (n *Node) reachStores(ctx context.Context) error {
	if n.stores.history.Latest() == nil {
		if _, _, err := n.stores.History(ctx); err != nil {
			return err
		}
		_, err := n.stores.Counters(ctx)
		return err
	}
	if err := n.stores.follower.CatchUpOrUseSaved(ctx, restartWait); err != nil {
		n.log.Warn("starting without a store", "cause", err)
	}
	brief, cancel := context.WithTimeout(ctx, restartWait)
	defer cancel()
	if _, err := n.stores.Counters(brief); err != nil {
		n.log.Warn("starting without a store", "cause", err)
	}
	return nil
}

// enforcerName tells enforcers on one host apart by their folders, and is the same after a restart.
func (n *Node) enforcerName() (string, error) {
	if n.config.Enforcer.Name != "" {
		return n.config.Enforcer.Name, nil
	}
	host, hostErr := os.Hostname()
	dir, dirErr := filepath.Abs(n.config.Data)
	return fmt.Sprintf("%s-%08x", host, crc32.ChecksumIEEE([]byte(dir))), errors.Join(hostErr, dirErr)
}

func (n *Node) closeEnforcer(ctx context.Context) {
	if n.enforcer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), n.config.Enforcer.Drain)
	defer cancel()
	if err := n.enforcer.Close(ctx); err != nil {
		n.log.Warn("the enforcer did not close cleanly; its next start on this folder finishes the job", "cause", err)
	}
}
