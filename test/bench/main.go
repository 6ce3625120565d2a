// Command bench measures the whole system on real Redis and Kafka, beside a gRPC server that does
// nothing and beside any Envoy rate limit service that it is given. It starts every process but that
// peer, on loopback, and after each load it holds the ledger to what the callers heard.
//
// `make bench` runs it, and docs/performance.md explains its tables.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type options struct {
	binary, plot string
	peer         string
	peerPIDs     []int
	rounds, soak int
	each         time.Duration
	// streams is how many LLM streams are open while they are timed, and held how many while memory is read.
	streams, held int
}

// A part prints one table.
type part func(context.Context, options) error

var parts = map[string]part{
	"cpu": compareCPU, "sustained": compareSustained, "tight": compareTight, "latency": compareLatency, "ledger": measureLedger,
	"tenants": growTenants, "limits": growLimits, "enforcers": growEnforcers, "overload": overload, "soak": soak,
	"streams": compareStreams, "held": holdStreams,
}

func main() {
	var o options
	flag.StringVar(&o.binary, "binary", "bin/quotaledger", "the program to measure")
	flag.StringVar(&o.peer, "peer", "", "`HOST:PORT` of an Envoy rate limit service to compare with")
	flag.Func("peer-pids", "the `IDS` of the peer's processes, its Redis too, joined by commas", func(text string) error {
		for id := range strings.SplitSeq(text, ",") {
			pid, err := strconv.Atoi(id)
			if err != nil {
				return err
			}
			o.peerPIDs = append(o.peerPIDs, pid)
		}
		return nil
	})
	flag.IntVar(&o.rounds, "rounds", 3, "how often to run each load of cpu, latency, streams and held; the median counts")
	flag.DurationVar(&o.each, "each", 8*time.Second, "the length of one load")
	flag.IntVar(&o.soak, "soak", 100_000_000, "how many checks the soak makes")
	flag.IntVar(&o.streams, "streams", 100, "how many LLM streams the part streams keeps open")
	flag.IntVar(&o.held, "held", 5000, "how many LLM streams the part held keeps open")
	flag.StringVar(&o.plot, "plot", "", "write latency against load to this SVG `FILE`")
	names := flag.String("parts", "cpu,sustained,tight,latency,ledger,tenants,limits,enforcers,overload",
		"what to measure, of "+strings.Join(slices.Sorted(maps.Keys(parts)), ", "))
	idle := flag.String("idle", "", "only be the server that does nothing, on this `HOST:PORT`")
	flag.Parse()
	log.SetFlags(log.Ltime)
	if *idle != "" {
		log.Fatal(serveIdle(*idle))
	}
	if err := run(o, strings.Split(*names, ",")); err != nil {
		log.Fatal(err)
	}
}

func run(o options, names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if (o.peer == "") != (len(o.peerPIDs) == 0) || min(o.rounds, o.streams, o.held) < 1 {
		return fmt.Errorf("-peer and -peer-pids go together, and -rounds, -streams and -held are at least 1")
	}
	for _, name := range names {
		if parts[name] == nil {
			return fmt.Errorf("there is no part %q; see -help", name)
		}
	}
	for _, name := range names {
		fmt.Printf("\n## %s\n\n", name)
		if err := parts[name](ctx, o); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// header starts a Markdown table.
func header(columns ...string) {
	fmt.Printf("| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}

func median[T any](items []T, of func(T) float64) float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = of(item)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
