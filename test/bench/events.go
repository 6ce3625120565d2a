package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/grpc"

	"quotaledger/internal/bench"
	"quotaledger/ledger/recorder"
)

const eventsPolicy = `
default_plan: bench
plans:
  bench:
    limits:
      tokens: {quota: 1000000000000/month, meter: tokens}
`

const eventTenants = 1000

// eventSender posts batches of new events. Their ids are random, which is the dearest kind to look up.
type eventSender struct {
	url    string
	client *http.Client
	// events, tokens and digest are the number of accepted events, their units, and the sum of their ids' XXH64.
	events, tokens atomic.Int64
	digest         atomic.Uint64
}

func (s *eventSender) call(ctx context.Context, _ *grpc.ClientConn, events int, nextTenant func() string) (bench.Counts, error) {
	body, now := []byte(`{"events":[`), time.Now().UTC().Format(time.RFC3339Nano)
	var units int64
	var digest uint64
	for range events {
		id, n := fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()), 1+rand.Int64N(2000)
		body = fmt.Appendf(body, `{"id":"%s","time":"%s","tenant":"%s","usage":{"tokens":%d}},`, id, now, nextTenant(), n)
		units, digest = units+n, digest+xxhash.Sum64String(id)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(append(body[:len(body)-1], "]}"...)))
	if err != nil {
		return bench.Counts{}, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return bench.Counts{}, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || bytes.Count(answer, []byte(`"status":"accepted"`)) != events || bytes.Contains(answer, []byte(`"repeat":true`)) {
		return bench.Counts{}, errors.Join(err, fmt.Errorf("a batch of new events was answered %s: %.300s", response.Status, answer))
	}
	s.events.Add(int64(events))
	s.tokens.Add(units)
	s.digest.Add(digest)
	return bench.Counts{Allowed: int64(events)}, nil
}

// audit fails unless the ledger has exactly the events that were accepted.
func (s *eventSender) audit(ctx context.Context, r *rig) error {
	var events, digest uint64
	err := r.ledger.Conn().QueryRow(ctx, `SELECT count(), sum(xxHash64(id)) FROM imported_usage`).Scan(&events, &digest)
	if err == nil && (events != uint64(s.events.Load()) || digest != s.digest.Load()) {
		err = fmt.Errorf("%d events were accepted, with the digest %x; the ledger has %d and %x", s.events.Load(), s.digest.Load(), events, digest)
	}
	return errors.Join(err, r.auditUsed(ctx, "tokens", s.tokens.Load()))
}

// awaitRecorder waits until ClickHouse has all that Kafka has. The watermark does not say so of events, which never hold it.
func (r *rig) awaitRecorder(ctx context.Context) error {
	log, err := r.stores.Kafka(ctx)
	if err != nil {
		return err
	}
	offsets, err := recorder.OffsetsOn(ctx, log, r.ledger)
	if err != nil {
		return err
	}
	recorded, err := offsets.Await(ctx, longestWait)
	if err == nil && !recorded {
		err = errors.New("the recorder did not catch up")
	}
	return err
}

func sendEvents(ctx context.Context, o options) error {
	var ours *row
	peer, err := besidePeer(ctx, o, eventsPolicy, eventTenants, func(r *rig) (err error) {
		if r.api, err = r.serve("api", "api"); err != nil {
			return err
		}
		load := r.load(bench.Batch, eventTenants)
		sender := &eventSender{url: "http://" + r.api.web + "/v1/events", client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: load.Callers}}}
		load.Call, load.Duration = sender.call, cmp.Or(o.warm, 10*time.Second)
		if _, err := r.spend(ctx, load, r.awaitRecorder); err != nil {
			return err
		}
		load.Duration = cmp.Or(o.span, sealPeriod)
		m, err := r.spend(ctx, load, r.awaitRecorder)
		if err != nil {
			return err
		}
		ours = &row{contender: contender{name: ourName}, label: "events in batches of 100, 1,000 tenants", runs: []measurement{m}}
		printCPU(ours)
		fmt.Printf("\nA batch took %.0f ms at the median, and %.0f ms at p99. The ledger ends with %d events.\n", m.p50(), m.p99(), sender.events.Load())
		return sender.audit(ctx, r)
	})
	if err == nil {
		o.ratio("CPU for an event in batches of 100, every role and store", ours.whole(), peer, "µs", 1.0/3)
	}
	return err
}
