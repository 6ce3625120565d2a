package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v4"

	"quotaledger/test/servers"
	"quotaledger/test/standin"
)

// Every stream reserves money and takes a slot, and neither limit ever denies.
const streamsPolicy = `
meters:
  cost:
    currency: USD
    sum:
      - {meter: input_tokens, less: [cached_tokens], price: {amount: 3, per: 1000000}}
      - {meter: cached_tokens, price: {amount: 0.30, per: 1000000}}
      - {meter: output_tokens, price: {amount: 15, per: 1000000}}
default_plan: bench
plans:
  bench:
    currency: USD
    limits:
      spend: {quota: 1000000.00/month, meter: cost}
      open: {concurrency: 100000, hold: 1h}
      output: {quota: 1000000000000/month, meter: output_tokens}
`

const (
	streamModel = "bench"
	// A timed stream has 50 tokens a second, for two seconds.
	streamTokens = 100
	streamPace   = 20 * time.Millisecond
)

var streamRequest = fmt.Sprintf(`{"model":%q,"stream":true,"max_tokens":%d,"messages":[{"role":"user","content":%q}]}`,
	streamModel, streamTokens, strings.Repeat(standin.Token, 1000))

// gateways are two Envoys on deploy/envoy/llm.yaml before one stand-in provider. bare lacks the ext_proc filter.
type gateways struct {
	*rig
	provider      standin.Server
	metered, bare *servers.Envoy
	client        *http.Client
}

func withGateways(ctx context.Context, o options, use func(*gateways) error) error {
	config, err := os.ReadFile("deploy/envoy/llm.yaml")
	if err != nil {
		return err
	}
	var tree any
	if err := yaml.Unmarshal(config, &tree); err != nil {
		return err
	}
	if !removeExtProc(tree) {
		return errors.New("deploy/envoy/llm.yaml has no ext_proc filter to remove")
	}
	without, err := yaml.Marshal(tree)
	if err != nil {
		return err
	}
	return withRig(ctx, o, streamsPolicy, func(r *rig) (err error) {
		g := &gateways{rig: r, client: &http.Client{Timeout: longestWait, Transport: &http.Transport{MaxIdleConnsPerHost: o.streams}}}
		upstream := httptest.NewServer(&g.provider)
		defer upstream.Close()
		backend, enforcer := upstream.Listener.Addr().String(), r.enforcers[0].conn.Target()
		if g.metered, err = servers.StartEnvoy(r.dir, string(config), backend, enforcer); err != nil {
			return err
		}
		defer g.metered.Kill()
		if g.bare, err = servers.StartEnvoy(r.dir, string(without), backend, enforcer); err != nil {
			return err
		}
		defer g.bare.Kill()
		return use(g)
	})
}

// removeExtProc takes the filter out of every list in a config, and reports whether there was one.
func removeExtProc(node any) (removed bool) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			removed = removeExtProc(child) || removed
		}
	case map[string]any:
		if filters, ok := node["http_filters"].([]any); ok {
			kept := slices.DeleteFunc(filters, func(filter any) bool {
				fields, _ := filter.(map[string]any)
				return fields["name"] == "envoy.filters.http.ext_proc"
			})
			node["http_filters"] = kept
			return len(kept) < len(filters)
		}
		for _, child := range node {
			removed = removeExtProc(child) || removed
		}
	}
	return removed
}

func (g *gateways) open(ctx context.Context, through *servers.Envoy, script standin.Script) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+through.Addr+"/v1/chat/completions", strings.NewReader(streamRequest))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer example-acme-key")
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Stand-In", script.Header())
	response, err := g.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(errors.New("a stream was answered "+response.Status), response.Body.Close())
	}
	return response.Body, nil
}

// delays are the times from a request to its first token, and from the writing of each later token to its arrival.
type delays struct{ first, chunks []time.Duration }

func (g *gateways) timeStream(ctx context.Context, through *servers.Envoy, into *delays) error {
	began := time.Now()
	body, err := g.open(ctx, through, standin.Script{Pace: streamPace, Clock: true})
	if err != nil {
		return err
	}
	defer body.Close()
	tokens, lines := 0, bufio.NewScanner(body)
	for lines.Scan() {
		_, rest, found := bytes.Cut(lines.Bytes(), []byte(`"@`))
		if !found {
			continue
		}
		digits, _, _ := bytes.Cut(rest, []byte(`"`))
		written, err := strconv.ParseInt(string(digits), 10, 64)
		if err != nil {
			return err
		}
		if tokens++; tokens == 1 {
			into.first = append(into.first, time.Since(began))
		} else {
			into.chunks = append(into.chunks, time.Since(time.Unix(0, written)))
		}
	}
	if tokens != streamTokens {
		return errors.Join(fmt.Errorf("a stream had %d of its %d tokens", tokens, streamTokens), lines.Err())
	}
	return lines.Err()
}

// timeStreams keeps the streams open for one load. Their starts are spread evenly, and each caller's
// first stream, which connects while fewer are open, is not counted.
func (g *gateways) timeStreams(ctx context.Context, through *servers.Envoy) (all delays, err error) {
	const length = streamTokens * streamPace
	each, errs := make([]delays, g.streams), make([]error, g.streams)
	var callers sync.WaitGroup
	for i := range g.streams {
		callers.Go(func() {
			// Without the extra pace, 100 streams would start whole paces apart, and write their tokens all at once.
			time.Sleep((length + streamPace) * time.Duration(i) / time.Duration(g.streams))
			starts := time.NewTicker(length)
			defer starts.Stop()
			errs[i] = g.timeStream(ctx, through, &delays{})
			for n := max(1, g.each/length); n > 0 && errs[i] == nil; n-- {
				<-starts.C
				errs[i] = g.timeStream(ctx, through, &each[i])
			}
		})
	}
	callers.Wait()
	for _, d := range each {
		all.first, all.chunks = append(all.first, d.first...), append(all.chunks, d.chunks...)
	}
	return all, errors.Join(errs...)
}

// auditStreams fails unless the ledger has so many output tokens. A stream that Envoy let pass unmetered would look cheap.
func (g *gateways) auditStreams(ctx context.Context, want int64) error {
	if err := g.awaitLedger(ctx); err != nil {
		return err
	}
	var got int64
	err := g.ledger.Conn().QueryRow(ctx, "SELECT toInt64(sum(units)) FROM usage_entries WHERE limit_name = 'output'").Scan(&got)
	if err == nil && got != want {
		err = fmt.Errorf("the provider wrote %d tokens through the door, and the ledger has %d", want, got)
	}
	return err
}

// compareStreams prints what the ext_proc door adds to a stream's first token and to each later one.
func compareStreams(ctx context.Context, o options) error {
	return withGateways(ctx, o, func(g *gateways) error {
		var bare, metered []delays
		for range o.rounds {
			without, errWithout := g.timeStreams(ctx, g.bare)
			with, errWith := g.timeStreams(ctx, g.metered)
			if err := errors.Join(errWithout, errWith); err != nil {
				return err
			}
			bare, metered = append(bare, without), append(metered, with)
		}
		header(fmt.Sprintf("%d streams open, ms", o.streams), "without the door", "with it", "added")
		row := func(name string, q float64, of func(delays) []time.Duration) {
			quantile := func(d delays) float64 {
				sorted := slices.Sorted(slices.Values(of(d)))
				return millis(sorted[int(q*float64(len(sorted)))])
			}
			without, with := median(bare, quantile), median(metered, quantile)
			fmt.Printf("| %s | %.2f | %.2f | %.2f |\n", name, without, with, with-without)
		}
		first, chunks := func(d delays) []time.Duration { return d.first }, func(d delays) []time.Duration { return d.chunks }
		row("first token, median", 0.5, first)
		row("first token, p99", 0.99, first)
		row("each chunk, median", 0.5, chunks)
		row("each chunk, p99", 0.99, chunks)
		var streams int64
		for _, d := range metered {
			streams += int64(len(d.first) + o.streams)
		}
		return g.auditStreams(ctx, streams*streamTokens)
	})
}

// holdStreams prints the enforcer's memory with many streams stalled halfway, in each of several rounds.
func holdStreams(ctx context.Context, o options) error {
	return withGateways(ctx, o, func(g *gateways) error {
		header("streams open", "enforcer's memory, MB", "goroutines")
		row := func(open int) error {
			f, err := g.enforcers[0].footprint()
			fmt.Printf("| %d | %.0f | %.0f |\n", open, f.megabytes, f.goroutines)
			return err
		}
		if err := row(0); err != nil {
			return err
		}
		for range o.rounds {
			if err := g.hold(ctx, func() error { return row(o.held) }); err != nil {
				return err
			}
		}
		peak, err := g.enforcers[0].peakMegabytes()
		fmt.Printf("\nThe peak was %.0f MB.\n", peak)
		return errors.Join(err, g.auditStreams(ctx, int64(o.rounds*o.held*streamTokens)))
	})
}

// hold opens the streams one by one, calls meanwhile once all are stalled, and then reads them to their ends.
func (g *gateways) hold(ctx context.Context, meanwhile func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := make([]error, g.held)
	var readers sync.WaitGroup
	for i := range g.held {
		body, err := g.open(ctx, g.metered, standin.Script{Fault: standin.Stall, After: streamTokens / 2})
		if err != nil {
			return fmt.Errorf("with %d streams open: %w", i, err)
		}
		readers.Go(func() {
			defer body.Close()
			_, errs[i] = io.Copy(io.Discard, body)
		})
	}
	stalled := func(context.Context) (bool, error) { return g.provider.Tally(streamModel).Stalled == g.held, nil }
	if err := await(ctx, "every stream is stalled", stalled); err != nil {
		return err
	}
	err := meanwhile()
	g.provider.Release()
	readers.Wait()
	return errors.Join(append(errs, err)...)
}
