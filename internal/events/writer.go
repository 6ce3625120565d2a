package events

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/internal/usagerow"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// maxWaiting is how many batches the queue holds. Further ones wait for a place until their time is up.
	maxWaiting = 256
	// groupEvents is the size past which a group takes no further batch.
	groupEvents = 10_000
	// groupTimeout is below callTimeout, so that a caller is told which store is away.
	groupTimeout = 8 * time.Second
)

var errBusy = errors.New("earlier events are still waiting for Kafka or ClickHouse")

// batch is the events of one call, or of some records of the topic.
type batch struct {
	from   sender
	events []event
	// givenUp is closed once nobody waits for done.
	givenUp <-chan struct{}
	done    chan error
}

// writer takes the batches that are waiting as one group, with one look-up in ClickHouse and one write to
// Kafka for each sender. Since it is the process's only one, it sees each id's events in order.
type writer struct {
	config  Config
	waiting chan *batch
	recent  recentRows
	streams streams
}

func newWriter(config Config) *writer {
	return &writer{config: config, waiting: make(chan *batch, maxWaiting), streams: streams{config: config, open: map[sender]*stream{}}}
}

// write marks the events that are repeats or conflicts, and returns nil once the others are durable.
func (w *writer) write(ctx context.Context, from sender, events []event) error {
	b := &batch{from: from, events: events, givenUp: ctx.Done(), done: make(chan error, 1)}
	select {
	case w.waiting <- b:
	case <-ctx.Done():
		return errBusy
	}
	select {
	case err := <-b.done:
		return err
	case <-ctx.Done():
		return errBusy
	}
}

func (w *writer) run(ctx context.Context) {
	// A write that was cut short would leave its stream to be abandoned. Each has a timeout of its own.
	work := context.WithoutCancel(ctx)
	defer w.streams.closeAllBut(work, 0)
	heartbeats := time.NewTicker(heartbeatEvery)
	defer heartbeats.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-heartbeats.C:
			w.streams.closeAllBut(work, maxStreams)
		case first := <-w.waiting:
			group := w.groupFrom(first)
			err := w.commit(work, group)
			for _, b := range group {
				b.done <- err
			}
		}
	}
}

// groupFrom adds the batches that are waiting, and leaves out those that were given up.
func (w *writer) groupFrom(next *batch) (group []*batch) {
	for events := 0; ; next = <-w.waiting {
		select {
		case <-next.givenUp:
		default:
			group, events = append(group, next), events+len(next.events)
		}
		if len(w.waiting) == 0 || events >= groupEvents {
			return group
		}
	}
}

func (w *writer) commit(ctx context.Context, group []*batch) error {
	if len(group) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, groupTimeout)
	defer cancel()
	known, err := w.lookUp(ctx, group)
	if err != nil {
		return err
	}
	entries := map[sender][]*ledgerv1.Entry{}
	var added []tables.ImportedRow
	for _, b := range group {
		for i := range b.events {
			e := &b.events[i]
			if e.fault != nil || !e.isNew(known) {
				continue
			}
			generation := usagerow.NextGeneration(e.row.Earlier(known))
			e.row.Name(generation)
			stored := e.row.Stored(generation)
			known[e.row.Key()], added = append(known[e.row.Key()], stored), append(added, stored)
			entries[b.from] = append(entries[b.from], e.row.Entry)
		}
	}
	if err := w.streams.write(ctx, entries); err != nil {
		return err
	}
	w.recent.add(added)
	if len(added) > 0 && w.config.Recorded != nil {
		w.config.Recorded()
	}
	return nil
}

// lookUp returns the rows that have the group's ids, in ClickHouse or on their way there.
func (w *writer) lookUp(ctx context.Context, group []*batch) (usagerow.Known, error) {
	var rows []usagerow.Row
	for _, b := range group {
		for i := range b.events {
			if e := &b.events[i]; e.fault == nil {
				rows = append(rows, e.row)
			}
		}
	}
	tenants, ids := usagerow.Names(rows)
	stored, err := tables.Of(w.config.Ledger).ImportedRows(ctx, tenants, ids)
	if err != nil {
		return nil, fmt.Errorf("cannot look up their ids: %w", err)
	}
	known := usagerow.KnownOf(stored)
	for _, r := range rows {
		w.recent.complete(known, r.Key())
	}
	return known, nil
}
