// Command bench measures the whole system on real Redis and Kafka, beside any Envoy rate limit service that it is
// given. It starts every process but that peer, on loopback, and after each load it holds the ledger to what the
// callers heard. It ends with a table of the targets.
//
// `make bench` runs it, and docs/performance.md explains its tables.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"quotaledger/internal/config"
)

type options struct {
	binary, plot string
	// profiles is the folder for CPU profiles, or empty.
	profiles string
	peer     string
	peerPIDs []int
	rounds   int
	// each is the length of one round. warm and span, unless they are 0, replace a part's own for a sustained load.
	each, warm, span time.Duration
	soak             time.Duration
	// soakRate is the checks a second that the soak sends in batches.
	soakRate int
	// rate is that of the standard policy.
	rate string
	// streams is how many LLM streams are open while they are timed, and held how many while memory is read.
	streams, held int
	// tenants is how many the part start signs up.
	tenants int

	// A part may set the next two for its rig. roles are those of the process beside the enforcers.
	roles string
	tune  func(*config.Config)

	// part is the name of the one that is running.
	part string
	*summary
}

// A part starts what it needs, prints its figures, and adds its targets to the summary.
type part struct {
	name string
	run  func(context.Context, options) error
}

// parts are run by default, in this order.
var parts = []part{
	{"one", oneTenant},
	{"many", manyTenants},
	{"million", millionTenants},
	{"enforcers", manyEnforcers},
	{"reserve", reserveAndSettle},
	{"events", sendEvents},
	{"latency", compareLatency},
	{"ledger", measureLedger},
	{"overload", overload},
	{"start", measureStarts},
	{"repair", measureRepair},
	{"idle", measureIdle},
}

// extraParts are run only by name.
var extraParts = []part{{"soak", soak}, {"close", measureClose}, {"streams", compareStreams}, {"held", holdStreams}}

func namesOf(parts []part) (names []string) {
	for _, p := range parts {
		names = append(names, p.name)
	}
	return names
}

func main() {
	o := options{roles: "recorder,reconciler,biller", summary: &summary{}}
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
	flag.IntVar(&o.rounds, "rounds", 3, "how often to run each short load; the median counts")
	flag.DurationVar(&o.each, "each", 5*time.Second, "the length of a short load")
	flag.DurationVar(&o.warm, "warm", 0, "how long a sustained load runs before it is measured (default: until its state is steady)")
	flag.DurationVar(&o.span, "span", 0, "how long a sustained load is measured (default: the part's own, mostly a minute)")
	flag.StringVar(&o.rate, "rate", roomyRate, "each tenant's rate limit in the parts many and million, such as 16/second")
	flag.StringVar(&o.profiles, "profiles", "", "write a CPU profile of each role's process under each measured load to this `FOLDER`")
	flag.DurationVar(&o.soak, "soak", 30*time.Minute, "the length of the soak, which is at least "+shortestSoak.String())
	flag.IntVar(&o.soakRate, "soak-rate", 55_000, "the checks a second that the soak sends in batches; the default makes 100,000,000 entries in half an hour")
	flag.IntVar(&o.streams, "streams", 100, "how many LLM streams the part streams keeps open")
	flag.IntVar(&o.held, "held", 5000, "how many LLM streams the part held keeps open")
	flag.IntVar(&o.tenants, "tenants", 1_000_000, "how many tenants the part start signs up, at least 1000")
	flag.StringVar(&o.plot, "plot", "", "write latency against load to this SVG `FILE`")
	names := flag.String("parts", strings.Join(namesOf(parts), ","), "what to measure; there are also "+strings.Join(namesOf(extraParts), ", "))
	emptyAddress := flag.String("empty", "", "only be the server that does nothing, on this `HOST:PORT`")
	flag.Parse()
	log.SetFlags(log.Ltime)
	if *emptyAddress != "" {
		log.Fatal(serveEmpty(*emptyAddress))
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
	all := slices.Concat(parts, extraParts)
	var chosen []part
	for _, name := range names {
		i := slices.Index(namesOf(all), name)
		if i < 0 {
			return fmt.Errorf("there is no part %q; see -help", name)
		}
		chosen = append(chosen, all[i])
	}
	// A part that fails does not cost the figures of the others.
	var errs []error
	for _, p := range chosen {
		if ctx.Err() != nil {
			break
		}
		fmt.Printf("\n## %s\n\n", p.name)
		began := time.Now()
		o.part = p.name
		if err := p.run(ctx, o); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", p.name, err))
			fmt.Println("This part failed.")
		}
		log.Printf("%s took %.0f s", p.name, time.Since(began).Seconds())
	}
	o.print(os.Stdout)
	return errors.Join(append(errs, ctx.Err())...)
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
