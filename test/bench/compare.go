package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/bench"
)

const (
	ourName      = "quotaledger"
	usualTenants = 10_000
)

// contender is a server to compare.
type contender struct {
	name    string
	measure func(context.Context, bench.Load) (measurement, error)
}

// otherServer is one that keeps no ledger. Each load has a new connection, so a moment of it goes unmeasured first.
func otherServer(name, address string, pids ...int) contender {
	return contender{name, func(ctx context.Context, load bench.Load) (measurement, error) {
		conn, err := dial(address)
		if err != nil {
			return measurement{}, err
		}
		defer func() { _ = conn.Close() }()
		warmUp := load
		warmUp.Duration = 300 * time.Millisecond
		if m, err := measureOther(ctx, warmUp, conn, pids...); err != nil {
			return m, err
		}
		return measureOther(ctx, load, conn, pids...)
	}}
}

func (o options) peerServer() contender { return otherServer("peer", o.peer, o.peerPIDs...) }

// peerCheck returns the peer's µs for a check in one short load, or 0 if there is no peer.
func (o options) peerCheck(ctx context.Context, tenants int) (float64, error) {
	if o.peer == "" {
		return 0, nil
	}
	m, err := o.peerServer().measure(ctx, o.load(bench.Envoy, tenants))
	if err != nil {
		return 0, fmt.Errorf("the peer: %w", err)
	}
	return m.frontPerCheck(), nil
}

// contenders returns ours, warmed up for one tenant, and then the peer if there is one.
func (r *rig) contenders(ctx context.Context) ([]contender, error) {
	all := []contender{{ourName, r.measure}}
	if r.peer != "" {
		all = append(all, r.peerServer())
	}
	return all, r.warmUp(ctx, r.load(bench.Envoy, 1), 2*time.Second)
}

// row is one load on one contender, in every round.
type row struct {
	contender
	label string
	load  bench.Load
	runs  []measurement
}

// interleave runs each row once in each round, so that a slow minute of the machine favours nobody.
func interleave(ctx context.Context, rounds int, rows []*row) error {
	for range rounds {
		for _, row := range rows {
			m, err := row.measure(ctx, row.load)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", row.name, row.label, err)
			}
			row.runs = append(row.runs, m)
		}
	}
	return nil
}

// irregular counts the checks of all rounds that were degraded or refused.
func (row *row) irregular() (n int64) {
	for _, m := range row.runs {
		n += m.irregular()
	}
	return n
}

// mostIrregular is the share of a run's checks that may be degraded or refused. So few cannot move a figure's third digit.
const mostIrregular = 0.001

// median leaves out the runs with too many checks that were degraded or refused, since those are cheaper than a real
// answer. It is noFigure if there is no other run, and 0 if the row was not run.
func (row *row) median(of func(measurement) float64) float64 {
	if len(row.runs) == 0 {
		return 0
	}
	runs := slices.DeleteFunc(slices.Clone(row.runs), func(m measurement) bool { return float64(m.irregular()) > mostIrregular*float64(m.Answered()) })
	if len(runs) == 0 {
		return noFigure
	}
	return median(runs, of)
}

func (row *row) front() float64 { return row.median(measurement.frontPerCheck) }
func (row *row) whole() float64 { return row.median(measurement.wholePerCheck) }

func (row *row) scripts() float64 {
	return row.median(func(m measurement) float64 { return float64(m.scripts) / float64(m.Answered()) })
}

// printCPU gives the µs that each process spent on one check, reservation or event.
func printCPU(rows ...*row) {
	header(slices.Concat([]string{"load", "server", "a second", "µs with Redis", "µs in all"}, processNames, []string{"scripts each", "degraded or refused"})...)
	for _, row := range rows {
		fmt.Printf("| %s | %s | %.0f | %.1f | %.1f |", row.label, row.name, median(row.runs, measurement.PerSecond),
			median(row.runs, measurement.frontPerCheck), median(row.runs, measurement.wholePerCheck))
		if row.name != ourName {
			fmt.Println(strings.Repeat(" |", len(processNames)+2))
			continue
		}
		for _, name := range processNames {
			fmt.Printf(" %.1f |", median(row.runs, func(m measurement) float64 { return m.perCheck(m.processes[name]) }))
		}
		fmt.Printf(" %.4f | %d |\n", row.scripts(), row.irregular())
	}
}

// oneTenant compares short loads. One account's seal is too small to show. Their median leaves out the copy by tenant,
// which comes once a minute, and each has the recorder's wait for its last batch added.
func oneTenant(ctx context.Context, o options) error {
	return withRig(ctx, o, standardPolicy, func(r *rig) error {
		contenders, err := r.contenders(ctx)
		if err != nil {
			return err
		}
		server, err := r.startEmpty()
		if err != nil {
			return err
		}
		const label = "Envoy, one tenant"
		single := r.load(bench.Envoy, 1)
		ours, peer := &row{contender: contenders[0], label: label, load: single}, &row{contender: o.peerServer(), label: label, load: single}
		batch := &row{contender: contenders[0], label: "CheckBatch, 10 tenants", load: r.load(bench.Batch, 10)}
		stream := &row{contender: contenders[0], label: "CheckStream, 10 tenants", load: r.load(bench.Stream, 10)}
		client := &row{contender: contenders[0], label: "Go client, one tenant", load: r.load(bench.Client, 1)}
		empty := &row{contender: otherServer("empty gRPC server", server.conn.Target(), server.PID()), label: label, load: single}
		// Batches fill the ledger thirty times as fast.
		batch.load.Checks, stream.load.Checks, empty.load.Duration = 400_000, 400_000, r.each/3
		client.load.Checks = 400_000
		rows := []*row{ours, peer, client, batch, stream, empty}
		if o.peer == "" {
			rows = slices.Delete(rows, 1, 2)
		}
		if err := interleave(ctx, o.rounds, rows); err != nil {
			return err
		}
		printCPU(rows...)
		o.ratio("CPU for a check, enforcer and Redis, one tenant", ours.front(), peer.front(), "µs", 0.25)
		o.ratio("CPU for a check, every role and store, one tenant", ours.whole(), peer.front(), "µs", 0.4)
		o.ratio("CPU for a check through the Go client, enforcer and Redis", client.front(), peer.front(), "µs", 1.0/12)
		o.ratio("CPU for a decision in `CheckBatch`, enforcer and Redis", batch.front(), peer.front(), "µs", 1.0/25)
		o.ratio("CPU for a decision in `CheckStream`, enforcer and Redis", stream.front(), peer.front(), "µs", 1.0/25)
		o.target("Redis scripts for a check, one tenant", ours.scripts(), "scripts", 0.01)
		return nil
	})
}

// compareLatency measures higher loads than the target's only for a plot, and once.
func compareLatency(ctx context.Context, o options) error {
	return withRig(ctx, o, standardPolicy, func(r *rig) error {
		contenders, err := r.contenders(ctx)
		if err != nil {
			return err
		}
		rates := []int{2000}
		if o.plot != "" {
			rates = append(rates, 5000, 10_000, 20_000)
		}
		var rows []*row
		rounds, load := o.rounds, r.load(bench.Envoy, 1)
		for _, load.Rate = range rates {
			for _, c := range contenders {
				rows = append(rows, &row{contender: c, label: fmt.Sprint(load.Rate), load: load})
			}
			if err := interleave(ctx, rounds, rows[len(rows)-len(contenders):]); err != nil {
				return err
			}
			rounds, load.Duration = 1, o.each/2
		}
		header("checks/s offered", "server", "served", "p50 ms", "p99 ms", "degraded or refused")
		for _, row := range rows {
			fmt.Printf("| %s | %s | %.0f | %.2f | %.2f | %d |\n", row.label, row.name, median(row.runs, measurement.PerSecond),
				median(row.runs, measurement.p50), median(row.runs, measurement.p99), row.irregular())
		}
		ours, peer := rows[0], &row{}
		if o.peer != "" {
			peer = rows[1]
		}
		o.ratio("p50 at 2,000 checks/s", ours.median(measurement.p50), peer.median(measurement.p50), "ms", 1)
		o.ratio("p99 at 2,000 checks/s", ours.median(measurement.p99), peer.median(measurement.p99), "ms", 1)
		if o.plot == "" {
			return nil
		}
		return plot(o.plot, contenders, rows)
	})
}
