package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// goBenchmarks holds results by a benchmark's name and a metric's unit, such as "Close/tenants=10000 ns/op".
type goBenchmarks struct {
	results map[string]float64
	errs    []error
}

// run runs benchmarks of a package on the real stores, in a process of their own, and prints their lines.
func (b *goBenchmarks) run(ctx context.Context, pkg, pattern string, times int) {
	cmd := exec.CommandContext(ctx, "go", "test", "-tags", "real", "-run", "^$", "-bench", pattern, "-benchtime", fmt.Sprint(times, "x"), "-timeout", "30m", pkg)
	cmd.Env = append(os.Environ(), "QUOTALEDGER_TEST_STORES=real")
	output, err := cmd.CombinedOutput()
	if err != nil {
		b.errs = append(b.errs, fmt.Errorf("%s: %w\n%s", cmd, err, output))
	}
	if b.results == nil {
		b.results = map[string]float64{}
	}
	for line := range strings.Lines(string(output)) {
		line, isResult := strings.CutPrefix(line, "Benchmark")
		fields := strings.Fields(line)
		if !isResult || len(fields) < 4 {
			continue
		}
		fmt.Print("    ", line)
		name, _, _ := strings.Cut(fields[0], "-") // The number of processors follows.
		for i := 2; i+1 < len(fields); i += 2 {
			b.results[name+" "+fields[i+1]], err = strconv.ParseFloat(fields[i], 64)
			b.errs = append(b.errs, err)
		}
	}
}

func (b *goBenchmarks) get(result string) float64 {
	value, found := b.results[result]
	if !found {
		b.errs = append(b.errs, fmt.Errorf("no benchmark reported %q", result))
		return noFigure
	}
	return value
}

func measureRepair(ctx context.Context, o options) error {
	var b goBenchmarks
	b.run(ctx, "./reconcile", "RowsOfRepairs", 1)
	o.ratio("rows that a repair reads after 1,000,000 settlements, against 1,000",
		b.get("RowsOfRepairs/settlements=1000000 rows"), b.get("RowsOfRepairs/settlements=1000 rows"), "rows", 2)
	b.run(ctx, "./reconcile", "Reconcilers", 3)
	b.run(ctx, "./ledger/clickhouse", "Watermark", 200)
	o.ratio("rows that the watermark reads after 100,000 closed streams, against 100",
		b.get("Watermark/closed=100000 rows"), b.get("Watermark/closed=100 rows"), "rows", 2)
	o.ratio("the time of those reads", b.get("Watermark/closed=100000 ns/op")/1e6, b.get("Watermark/closed=100 ns/op")/1e6, "ms", 2)
	return errors.Join(b.errs...)
}

// measureClose takes minutes.
func measureClose(ctx context.Context, o options) error {
	var b goBenchmarks
	b.run(ctx, "./billing", "Close/tenants=10000$", 1)
	b.run(ctx, "./billing", "Close/tenants=100000$", 1)
	o.ratio("closing 100,000 tenants, against 10,000", b.get("Close/tenants=100000 ns/op")/1e9, b.get("Close/tenants=10000 ns/op")/1e9, "s", 12)
	o.target("memory for closing 100,000 tenants", b.get("Close/tenants=100000 peak-MB"), "MB", 1000)
	return errors.Join(b.errs...)
}
