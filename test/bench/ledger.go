package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"quotaledger/internal/bench"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func measureLedger(ctx context.Context, o options) error {
	return withRig(ctx, o, standardPolicy, func(r *rig) error {
		top, err := r.measure(ctx, r.load(bench.Envoy, 1))
		if err != nil {
			return err
		}
		if n := top.irregular(); n > 0 {
			return fmt.Errorf("%d checks were degraded or refused, so the run does not count", n)
		}
		visible, err := r.timeToVisible(ctx)
		if err != nil {
			return err
		}
		caughtUp, err := r.catchUp(ctx)
		if err != nil {
			return err
		}
		header("figure", "value")
		fmt.Printf("| decision to visible in SQL at 2,000 checks/s, p50 and p99 | %.0f ms, %.0f ms |\n", millis(visible.Quantile(0.5)), millis(visible.Quantile(0.99)))
		fmt.Printf("| recorder, catching up | %.0f entries/s, %.1f × an enforcer's %.0f single checks/s |\n", caughtUp, caughtUp/top.PerSecond(), top.PerSecond())
		o.target("decision to visible in SQL, p99", visible.Quantile(0.99).Seconds(), "s", 2)
		o.ratioAtLeast("recorder catching up, against an enforcer's single checks", caughtUp, top.PerSecond(), "a second", 5)
		return nil
	})
}

// printStored gives the bytes of a decision, in a rig that has stored nothing else.
func (r *rig) printStored(ctx context.Context) error {
	var decisions, inClickHouse uint64
	err := r.ledger.Conn().QueryRow(ctx, `SELECT (SELECT count() FROM entries WHERE kind = 'decision'), sum(bytes_on_disk)
		FROM system.parts WHERE active AND database = currentDatabase()`).Scan(&decisions, &inClickHouse)
	if err != nil {
		return err
	}
	inKafka, err := r.kafkaBytes(ctx)
	each := float64(inClickHouse) / float64(decisions)
	fmt.Printf("\nA decision takes %.1f bytes in ClickHouse, and %.1f in each copy of the log.\n", each, float64(inKafka)/float64(decisions))
	r.target("ClickHouse bytes for a decision, 10,000 tenants", each, "bytes", 30)
	return err
}

func (r *rig) kafkaBytes(ctx context.Context) (int64, error) {
	log, err := r.stores.Kafka(ctx)
	if err != nil {
		return 0, err
	}
	client, err := log.Config().NewClient()
	if err != nil {
		return 0, err
	}
	defer client.Close()
	brokers, err := kadm.NewClient(client).DescribeAllLogDirs(ctx, nil)
	var size int64
	for _, dirs := range brokers {
		size += dirs.Size()
	}
	return size, err
}

// timeToVisible sends a probe every 20 ms beside a steady load, and counts the probes in `decisions` every 50 ms.
func (r *rig) timeToVisible(ctx context.Context) (*bench.Histogram, error) {
	load := r.load(bench.Envoy, usualTenants)
	load.Rate, load.Duration = 2000, 2*r.each
	probes := int(load.Duration / (20 * time.Millisecond))
	var (
		mu      sync.Mutex
		sent    []time.Time
		visible bench.Histogram
	)
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { _, err := r.send(ctx, load); return err })
	group.Go(func() (err error) {
		client := quotaledgerv1.NewEnforcerClient(r.enforcers[0].conn)
		for i := 0; i < probes && err == nil; i++ {
			mu.Lock()
			sent = append(sent, time.Now())
			mu.Unlock()
			_, err = client.Check(ctx, &quotaledgerv1.CheckRequest{Tenant: "probe"})
			time.Sleep(20 * time.Millisecond)
		}
		return err
	})
	group.Go(func() error {
		for seen := 0; seen < probes; time.Sleep(50 * time.Millisecond) {
			var count uint64
			if err := r.ledger.Conn().QueryRow(ctx, `SELECT count() FROM decisions WHERE tenant = 'probe'`).Scan(&count); err != nil {
				return err
			}
			mu.Lock()
			for ; seen < int(count); seen++ {
				visible.Add(time.Since(sent[seen]))
			}
			mu.Unlock()
		}
		return nil
	})
	return &visible, group.Wait()
}

// catchUp returns the entries a second that a recorder stores of a backlog, counted from its start.
func (r *rig) catchUp(ctx context.Context) (float64, error) {
	if err := r.awaitLedger(ctx); err != nil {
		return 0, err
	}
	r.back.Stop()
	load := r.load(bench.Batch, 1000)
	load.Duration, load.Checks = time.Minute, 2_000_000
	since := time.Now()
	result, err := r.send(ctx, load)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := errors.Join(r.back.Start(), r.awaitLedger(ctx)); err != nil {
		return 0, err
	}
	took := time.Since(began)
	_, err = r.audit(ctx, since, result.Counts)
	return float64(result.Recorded) / took.Seconds(), err
}
