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
	// groupWait is how long a group waits for the senders of the one before it.
	groupWait = 10 * time.Millisecond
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
	// senders is how many batches were under way as the last group ended.
	senders int
	filter  idFilter
	recent  recentRows
	streams streams
}

func newWriter(config Config) *writer {
	return &writer{config: config, waiting: make(chan *batch, maxWaiting), filter: idFilter{config: config}, streams: streams{config: config, open: map[sender]*stream{}}}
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
	defer w.filter.loads.Wait()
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
			err := w.commit(ctx, group)
			w.senders = len(group) + len(w.waiting)
			for _, b := range group {
				b.done <- err
			}
		}
	}
}

// groupFrom adds the batches that are waiting, and leaves out those that were given up. A group has a cost of its own,
// so it waits a moment for as many batches as were just under way. A lone sender never waits.
func (w *writer) groupFrom(next *batch) (group []*batch) {
	enough := time.After(groupWait)
	for batches, events := 1, 0; ; batches++ {
		select {
		case <-next.givenUp:
		default:
			group, events = append(group, next), events+len(next.events)
		}
		if events >= groupEvents || len(w.waiting) == 0 && batches >= w.senders {
			return group
		}
		select {
		case next = <-w.waiting:
		case <-enough:
			return group
		}
	}
}

// commit runs to its end even if the writer's life does not.
func (w *writer) commit(life context.Context, group []*batch) error {
	if len(group) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(life), groupTimeout)
	defer cancel()
	known, err := w.lookUp(ctx, life, group)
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
func (w *writer) lookUp(ctx, life context.Context, group []*batch) (usagerow.Known, error) {
	var keys []usagerow.Key
	for _, b := range group {
		for i := range b.events {
			if e := &b.events[i]; e.fault == nil {
				keys = e.row.AppendKeys(keys)
			}
		}
	}
	var stored []tables.ImportedRow
	doubtful, err := w.filter.narrow(ctx, life, keys)
	if err == nil {
		stored, err = tables.Of(w.config.Ledger).ImportedRows(ctx, doubtful)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot look up their ids: %w", err)
	}
	known := usagerow.KnownOf(stored)
	for _, key := range keys {
		w.recent.complete(known, key)
	}
	return known, nil
}
