package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"quotaledger/enforcer"
	"quotaledger/internal/loop"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/share"
	"quotaledger/reconcile"
)

// peers returns the Redis of every other region. It does not check that they answer.
func (s *Stores) peers() (map[string]*counter.Redis, error) {
	secure, err := s.Config.RedisTLS.Client()
	if err != nil {
		return nil, fmt.Errorf("redis_tls: %w", err)
	}
	peers := map[string]*counter.Redis{}
	for name, region := range s.Config.Regions {
		if name == s.Config.Region {
			continue
		}
		peer, err := counter.New(counter.Config{URL: region.Redis, TLS: secure})
		if err != nil {
			return nil, fmt.Errorf("regions.%s.redis: %w", name, err)
		}
		peers[name], s.closers = peer, append(s.closers, func() { _ = peer.Close() })
	}
	return peers, nil
}

// entriesLog returns the cluster that a region's enforcers ship to, which need not answer.
func (s *Stores) entriesLog(region string) (*kafka.Log, error) {
	main, err := s.kafkaUnchecked()
	brokers := s.Config.Regions[region].Kafka
	if err != nil || len(brokers) == 0 || slices.Equal(brokers, s.Config.Kafka) {
		return main, err
	}
	config := main.Config()
	config.Brokers, config.EntriesOnly = brokers, true
	log, err := kafka.New(config)
	if err != nil {
		return nil, fmt.Errorf("regions.%s.kafka: %w", region, err)
	}
	s.closers = append(s.closers, log.Close)
	return log, nil
}

// RegionalKafka is Kafka for the cluster that takes only this region's entries, and nil if it has none.
func (s *Stores) RegionalKafka(ctx context.Context) (*kafka.Log, error) {
	if len(s.Config.Regions[s.Config.Region].Kafka) == 0 {
		return nil, nil
	}
	log, err := s.entriesLog(s.Config.Region)
	if err != nil || !log.Config().EntriesOnly {
		return nil, err
	}
	return checkKafka(ctx, log)
}

// shares returns a new client of the shares topic, since each reader needs its own position in it.
func (s *Stores) shares(log *kafka.Log) *share.Topic {
	topic := share.NewTopic(log)
	topic.SkipSetAside(s.clickHouse)
	s.closers = append(s.closers, topic.Close)
	return topic
}

// Homes returns what repairs and checks need to know of `scope: home`, or nil for a single region.
func (s *Stores) Homes(ctx context.Context) (*reconcile.Homes, error) {
	if len(s.Config.Regions) == 0 {
		return nil, nil
	}
	store, err := s.ClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	history, _, err := s.History(ctx)
	return &reconcile.Homes{History: history, CompleteUpTo: store.CompleteUpTo}, err
}

// checkRegions compares the config with the latest release. A config may run ahead of the policy or lag
// behind it, since regions are added to one at a time; one that does both has a name wrong.
func (n *Node) checkRegions() error {
	latest := n.stores.history.Latest()
	if latest == nil {
		return nil
	}
	p, listed := latest.Policy, n.config.Regions
	if err := p.CheckRegion(n.config.Region); err != nil {
		return fmt.Errorf("the config's region is wrong, or not released yet: %w", err)
	}
	for _, region := range p.Regions {
		if _, known := listed[region.Name]; known || region.Name == n.config.Region {
			continue
		}
		for _, name := range listed.Names() {
			if err := p.CheckRegion(name); err != nil {
				return fmt.Errorf("the config's regions lack %q, and %w", region.Name, err)
			}
		}
		n.log.Warn("the config's regions lack one that the policy names; this process can neither move its shares nor reach it as a home", "region", region.Name)
	}
	return nil
}

const (
	// regionJob is the key under which recorders tell a Redis whose it is. It lasts for regionNamedFor.
	regionJob      = "region"
	regionNamedFor = 15 * time.Second
)

// nameRegion returns the task by which a recorder keeps its region's name in Redis.
func (n *Node) nameRegion(counters *counter.Redis) func(context.Context) error {
	job := loop.Job{
		Pass: func(ctx context.Context) error {
			// The keeper reports a Redis that is away.
			if own, err := counters.Lead(ctx, regionJob, n.config.Region, regionNamedFor); err == nil && !own {
				return errors.New("a recorder of another region uses the same Redis")
			}
			return nil
		},
		Timeout: connectWait, Pause: loop.Every(time.Second),
		Failing: func(err error) {
			n.log.Warn("is the config's region misspelt?", "region", n.config.Region, "error", err)
		},
		Recovered: func() {},
	}
	return task(job)
}

// checkRegionOfRedis stops an enforcer whose region has no recorder, since it would never get a watermark
// and nothing could be billed. A policy with no regions cannot say that the name is wrong, but Redis can.
func (n *Node) checkRegionOfRedis(ctx context.Context, counters *counter.Redis) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	// An enforcer must start while Redis is away.
	if region, _ := counters.Leader(ctx, regionJob); region != "" && region != n.config.Region {
		return fmt.Errorf("the config's region is %q, but the recorder of this Redis is in %q: give both the same region", n.config.Region, region)
	}
	return nil
}

// joinRegions tells an enforcer its region, and how to reach the Redis of each other one.
func (n *Node) joinRegions(config *enforcer.Config, own *counter.Redis) error {
	if n.options.Alone {
		return nil
	}
	if err := n.checkRegions(); err != nil {
		return err
	}
	peers, err := n.stores.peers()
	config.Region, config.Report, config.Peers = n.config.Region, own.Report, map[string]counter.Counters{}
	for name, peer := range peers {
		config.Peers[name] = peer
		// A first check would otherwise spend its wait on connecting and on loading the script.
		n.tasks = append(n.tasks, func(ctx context.Context) error {
			_, _ = peer.Take(ctx, counter.Take{Look: true})
			return nil
		})
	}
	return err
}
