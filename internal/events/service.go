// Package events takes usage that has happened and that no enforcer saw: over gRPC, over HTTP and from a Kafka topic.
//
// An event becomes the entry that an imported row would, so it is priced, restated and voided as one. A bad event is
// rejected alone. The others are in Kafka before the answer, and an id counts once however often it is sent.
package events

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/access"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	// maxBatch is how many events one call, or one record of the topic, may have.
	maxBatch = 1000
	// callTimeout is how long a batch may wait for the stores.
	callTimeout = 10 * time.Second
)

// The statuses of a result.
const (
	accepted = "accepted"
	rejected = "rejected"
)

// apiSource stands where an import has its file's name. It has a slash, which no such name does.
const apiSource = "/v1/events"

// Config is what a Service works with.
type Config struct {
	History *policy.History
	// CatchUp brings History up to date.
	CatchUp func(context.Context) error
	Ledger  *clickhouse.Store
	Log     *kafka.Log
	Region  string
	// MaxAge is how long after its time a new event is taken.
	MaxAge time.Duration
	// FilterBytes bounds the memory for knowing that an id is new. At 0, each id is looked up.
	FilterBytes int64
	Now         func() time.Time
	Logger      *slog.Logger
	// Recorded, unless it is nil, is called when new events have become durable. It must not block.
	Recorded func()
}

// Service implements the Events service. It answers only while Run runs.
type Service struct {
	quotaledgerv1.UnimplementedEventsServer

	config Config
	writer *writer

	outcomes *prometheus.CounterVec
	noted    prometheus.Counter
	setAside prometheus.Counter
}

// New does no I/O.
func New(config Config) *Service {
	s := &Service{
		config: config, writer: newWriter(config),
		outcomes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaledger_events_total", Help: "Events from the API and the topic, by outcome: new, repeat or rejected.",
		}, []string{"outcome"}),
		noted: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "quotaledger_events_unbilled_total", Help: "New events of which some usage has no price or no quota, or some data was ignored.",
		}),
		setAside: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "quotaledger_events_set_aside_total", Help: "Records of the events topic that were set aside.",
		}),
	}
	s.count(nil)
	return s
}

// Metrics returns the service's counts.
func (s *Service) Metrics() []prometheus.Collector {
	return []prometheus.Collector{s.outcomes, s.noted, s.setAside}
}

// Run writes the events of calls and of the topic until ctx ends, through any outage of a store.
func (s *Service) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	workers.Go(func() { s.writer.run(ctx) })
	workers.Go(func() { s.consume(ctx) })
	workers.Wait()
	return nil
}

// Send implements quotaledgerv1.EventsServer.
func (s *Service) Send(ctx context.Context, request *quotaledgerv1.SendEventsRequest) (*quotaledgerv1.SendEventsResponse, error) {
	if err := checkBatchSize(len(request.GetEvents())); err != nil {
		return nil, err
	}
	events := make([]event, len(request.GetEvents()))
	for i, message := range request.GetEvents() {
		events[i] = eventOf(message)
	}
	return s.answer(ctx, events)
}

// CallJSON is Send for the body of an HTTP request, which may hold CloudEvents, or events that would not decode as messages.
func (s *Service) CallJSON(ctx context.Context, header http.Header, body []byte) (proto.Message, error) {
	events, err := newDecoder(s.config.History).message(httpAttributes(header), body)
	if err != nil {
		return nil, err
	}
	return s.answer(ctx, events)
}

func (s *Service) answer(ctx context.Context, events []event) (*quotaledgerv1.SendEventsResponse, error) {
	if err := s.take(ctx, sender{actor: access.Actor(ctx), source: apiSource}, events); err != nil {
		return nil, err
	}
	response := &quotaledgerv1.SendEventsResponse{Results: make([]*quotaledgerv1.EventResult, len(events))}
	for i := range events {
		response.Results[i] = events[i].result()
	}
	return response, nil
}

// take decides each event, and returns nil once the new ones are durable. After an error the writer may
// still hold the events, so the caller must not touch them.
func (s *Service) take(ctx context.Context, from sender, events []event) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s.price(events)
	// A tenant may have signed up a moment ago, through another process.
	if slices.ContainsFunc(events, func(e event) bool { return e.planless }) {
		if err := s.config.CatchUp(ctx); err != nil {
			return err
		}
		if s.config.History.Latest() == nil {
			return status.Error(codes.FailedPrecondition, "no policy has been published, so nothing says what usage is charged to; publish one first")
		}
		s.price(events)
	}
	if slices.ContainsFunc(events, func(e event) bool { return e.fault == nil }) {
		if err := s.writer.write(ctx, from, events); err != nil {
			return fmt.Errorf("the events may not have been recorded; send them again, and each counts once: %w", err)
		}
	}
	s.count(events)
	return nil
}

func (s *Service) count(events []event) {
	var repeats, faults float64
	for i := range events {
		switch e := &events[i]; {
		case e.fault != nil:
			faults++
		case e.repeat:
			repeats++
		case len(e.notes) > 0:
			s.noted.Inc()
		}
	}
	s.outcomes.WithLabelValues("new").Add(float64(len(events)) - repeats - faults)
	s.outcomes.WithLabelValues("repeat").Add(repeats)
	s.outcomes.WithLabelValues(rejected).Add(faults)
}

func checkBatchSize(events int) error {
	if events > maxBatch {
		return invalid("events", "there are %d, and the most is %d", events, maxBatch)
	}
	return nil
}
