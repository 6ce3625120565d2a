package events

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/access"
	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/policy"
	"quotaledger/reconcile/importer"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

// system is the stores that processes share.
type system struct {
	Config
	t *testing.T
}

func newSystem(t *testing.T, brokers []string, prefix string) *system {
	config := testConfig(t)
	var err error
	config.Log, err = kafka.Open(t.Context(), kafka.Config{Brokers: brokers, Prefix: prefix, Partitions: 1})
	must(t, err)
	t.Cleanup(config.Log.Close)
	config.Ledger, config.Logger, config.CatchUp = ledgertest.Store(t), slog.New(slog.NewTextHandler(t.Output(), nil)), func(context.Context) error { return nil }
	return &system{config, t}
}

// background runs work until stop is called or the test ends.
func (s *system) background(work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan error)
	go func() { done <- work(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.t.Error(err)
		}
	})
	s.t.Cleanup(stop)
	return stop
}

func (s *system) process() (service *Service, stop func()) {
	service = New(s.Config)
	return service, s.background(service.Run)
}

func (s *system) record() {
	r, err := recorder.New(s.t.Context(), recorder.Config{Kafka: s.Log.Config(), Store: s.Ledger, Linger: time.Millisecond, Log: s.Logger})
	must(s.t, err)
	s.t.Cleanup(r.Close)
	s.background(r.Run)
}

// requests returns an event of so many requests, on a day of March 2026.
func requests(id string, day, units int) string {
	return fmt.Sprintf(`{"id": %q, "tenant": "acme", "time": "2026-03-%02dT09:00:00Z", "usage": {"requests": %d}}`, id, day, units)
}

// send takes pairs of an event, and words of its result.
func (s *system) send(to *Service, pairs ...string) {
	s.t.Helper()
	var events, wants []string
	for pair := range slices.Chunk(pairs, 2) {
		events, wants = append(events, pair[0]), append(wants, pair[1])
	}
	response, err := to.CallJSON(access.WithActor(s.t.Context(), "shop"), nil, []byte("["+strings.Join(events, ",")+"]"))
	must(s.t, err)
	for i, r := range response.(*quotaledgerv1.SendEventsResponse).GetResults() {
		got := map[string]string{accepted: "new", rejected: rejected}[r.GetStatus()]
		if r.GetRepeat() {
			got = "repeat"
		}
		if got += " " + r.GetDetail(); !strings.Contains(got, wants[i]) {
			s.t.Errorf("%s: got %q, want %q", events[i], got, wants[i])
		}
	}
}

// await waits for a query's rows, which have spaces between values and semicolons between rows.
func (s *system) await(query, want string) {
	s.t.Helper()
	var got string
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		rows, err := s.Ledger.Query(s.t.Context(), query)
		must(s.t, err)
		var lines []string
		for row, ok := rows.Next(); ok; row, ok = rows.Next() {
			lines = append(lines, strings.TrimSpace(fmt.Sprintln(row...)))
		}
		must(s.t, rows.Close())
		if got = strings.Join(lines, "; "); got == want {
			return
		}
	}
	s.t.Fatalf("%s gives %q, want %q", query, got, want)
}

const usedByDay = `SELECT toDayOfMonth(day), used FROM daily_usage WHERE used != 0 ORDER BY ALL`

// correct writes the entries that produce adds, as a biller would.
func (s *system) correct(produce func(add func(*ledgerv1.Entry) error) error) {
	ctx := s.t.Context()
	stream, err := s.Log.OpenStream(ctx, s.Region, policy.InstantOf(now), &ledgerv1.Marker{StreamKind: ledgerv1.StreamKind_STREAM_KIND_ADJUSTMENT})
	must(s.t, err)
	must(s.t, produce(func(e *ledgerv1.Entry) error { return stream.Append(ctx, e) }))
	must(s.t, stream.Close(ctx, policy.InstantOf(now)))
	s.await(`SELECT state FROM streams WHERE stream = '`+stream.Name()+`'`, "closed")
}

func (s *system) restate() {
	restater := restate.Restater{History: s.History, Ledger: tables.Restating(tables.Of(s.Ledger))}
	due, err := restater.DueSince(s.t.Context(), 0, s.CatchUp)
	must(s.t, err)
	s.correct(func(add func(*ledgerv1.Entry) error) error {
		_, err := restater.Run(s.t.Context(), *due.Scopes["acme"], add)
		return err
	})
}

func (s *system) void(ids ...string) {
	s.correct(func(add func(*ledgerv1.Entry) error) error {
		return tables.Restating(tables.Of(s.Ledger)).Rows(s.t.Context(), restate.Rows{Tenant: "acme", IDs: ids}, func(row *restate.Entry) error {
			return add(restate.VoidOf(row, "ann", "a test"))
		})
	})
}

func TestAnIDCountsOnceWhicheverWayItComes(t *testing.T) {
	t.Parallel()
	broker := storetest.Kafka(t)
	s := newSystem(t, broker.Brokers, broker.Prefix)
	a, stopA := s.process()
	b, _ := s.process()

	// With no recorder yet, each process knows only the ids that it took itself.
	s.send(a, requests("one", 1, 1), "new", requests("one", 1, 1), "repeat", requests("one", 1, 2), "the usage requests=1",
		requests("raced", 3, 10), "new", requests("same-day", 4, 20), "new", requests("late", 20, 1), "in the future")
	s.send(a, requests("one", 1, 1), "repeat", requests("one", 2, 1), "the time 2026-03-01T09:00:00Z",
		strings.Replace(requests("one", 1, 1), "{", `{"app": "web", `, 1), "another app",
		strings.Replace(requests("one", 1, 1), "requests", "tokens", 1), "the usage requests=1")
	s.send(b, requests("one", 1, 1), "new", requests("raced", 2, 7), "new", strings.Replace(requests("same-day", 4, 30), "T09", "T11", 1), "new")
	s.record()
	s.await(usedByDay, "1 1; 2 7; 3 10; 4 20")
	s.await(`SELECT countIf(last_seq >= 5) FROM streams`, "2")
	s.restate()
	s.await(usedByDay, "1 1; 2 7; 4 20")
	s.send(a, requests("raced", 2, 7), "repeat")

	// An import knows the events, and events know its rows, even one that is too old to be an event.
	im := importer.Importer{History: s.History, Ledger: s.Ledger, Log: s.Log, Region: s.Region, Now: s.Now}
	result, err := im.Import(t.Context(), strings.NewReader("id,time,tenant,units\none,2026-03-01T09:00:00Z,acme,1\n"+
		"row,2026-03-05T09:00:00Z,acme,5\nold,2025-12-06T09:00:00Z,acme,6\n"), "usage.csv", importer.Options{})
	must(t, err)
	if result.Known != 1 || result.Imported != 2 || len(result.Warnings) > 0 {
		t.Errorf("the import gave %+v", result)
	}
	const cloudEvent = `{"specversion": "1.0", "id": "7", "source": "/shop", "subject": "acme", "time": "2026-03-07T09:00:00Z", "data": {"app": "web", "units": 7}}`
	_, err = im.Import(t.Context(), strings.NewReader(cloudEvent), "events.json", importer.Options{})
	must(t, err)
	s.await(usedByDay, "1 1; 2 7; 4 20; 5 5; 6 6; 7 7")
	old := func(id string) string { return strings.Replace(requests(id, 6, 6), "2026-03", "2025-12", 1) }
	s.send(b, requests("row", 5, 5), "repeat", cloudEvent, "repeat", old("old"), "repeat", old("older"), "events.max_age")

	// A voided event stays out, and other content may take its id.
	s.void("one", "raced")
	s.restate()
	s.send(a, requests("one", 1, 1), "repeat it was voided", requests("one", 8, 8), "new", requests("one", 8, 8), "repeat", requests("one", 1, 1), "voided")
	s.await(usedByDay, "4 20; 5 5; 6 6; 7 7; 8 8")
	s.await(`SELECT generation, file, actor FROM imported_usage WHERE id = 'one' AND void_id = ''`, "2 /v1/events shop")

	// No close waits for a stream of events, and one that stops is closed.
	streams, err := s.Ledger.OpenStreams(t.Context())
	must(t, err)
	for _, stream := range streams {
		if stream.Source == apiSource && stream.Span.Start != policy.Forever {
			t.Errorf("the stream holds closes from %s", stream.Span.Start)
		}
	}
	stopA()
	s.await(`SELECT state FROM streams WHERE source = '/v1/events' ORDER BY ALL`, "closed; open")
}

func TestTheTopicSetsBadRecordsAsideAndAnOutageLosesNothing(t *testing.T) {
	t.Parallel()
	broker := storetest.PrivateKafka(t)
	s := newSystem(t, broker.Brokers, broker.Prefix)
	must(t, s.Log.CreateTopic(t.Context(), kafka.Events))
	client, err := s.Log.Config().NewClient(kgo.DefaultProduceTopic(s.Log.Config().Topic(kafka.Events)))
	must(t, err)
	defer client.Close()
	binary := kgo.StringRecord(`{"requests": 4}`)
	for key, value := range map[string]string{"specversion": "1.0", "id": "4", "source": "/shop", "subject": "acme", "time": "2026-03-04T09:00:00Z"} {
		binary.Headers = append(binary.Headers, kgo.RecordHeader{Key: "ce_" + key, Value: []byte(value)})
	}
	must(t, client.ProduceSync(t.Context(),
		kgo.StringRecord(requests("one", 1, 1)),
		kgo.StringRecord("\x08\x02 is a newer format"),
		kgo.StringRecord("["+requests("two", 2, 2)+","+requests("bad", 3, -3)+","+requests("one", 1, 1)+"]"),
		kgo.StringRecord(`{"id": "x", "attributes": {"email": "ann@example.com"}`),
		kgo.StringRecord(strings.Repeat("x", 900_000)),
		binary,
	).FirstErr())
	service, _ := s.process()
	s.record()
	s.await(usedByDay, "1 1; 2 2; 4 4")
	s.await(`SELECT offset, length(value), extract(cause, 'not JSON|event 2 .id "bad".: usage.requests'), extract(cause, 'private|first') FROM set_aside ORDER BY offset`,
		`1 20 not JSON; 2 272 event 2 (id "bad"): usage.requests; 3 0 not JSON private; 4 262144 not JSON first`)
	s.await(`SELECT DISTINCT actor, endsWith(file, '.events') FROM imported_usage`, "kafka 1")
	s.send(service, requests("two", 2, 2), "repeat")

	broker.Stop()
	if _, err := service.CallJSON(t.Context(), nil, []byte(requests("five", 5, 5))); err == nil || !strings.Contains(err.Error(), "Kafka") {
		t.Errorf("with Kafka away, the error is %v", err)
	}
	broker.Start()
	s.send(service, requests("five", 5, 5), "new")
	must(t, client.ProduceSync(t.Context(), kgo.StringRecord(requests("six", 6, 6))).FirstErr())
	s.await(usedByDay, "1 1; 2 2; 4 4; 5 5; 6 6")
}
