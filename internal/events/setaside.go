package events

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/usagerow"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// These keep a note far below Kafka's limit on a record, whatever a user produced.
const (
	maxListedFaults = 20
	maxKeptBytes    = 256 << 10
)

// jsonKey finds keys even in a value that is not valid JSON.
var jsonKey = regexp.MustCompile(`"([^"]*)"\s*:`)

// causeOf says why a record is to be set aside, given its own fault and its events. It is empty if all of the record counts.
func causeOf(fault error, events []event) string {
	if fault != nil {
		return fault.Error()
	}
	var faults []string
	for i := range events {
		if e := &events[i]; e.fault != nil && len(events) == 1 {
			return e.fault.Error()
		} else if e.fault != nil {
			faults = append(faults, fmt.Sprintf("event %d (id %.64q): %v", i+1, e.id, e.fault))
		}
	}
	if len(faults) == 0 {
		return ""
	}
	return fmt.Sprintf("%d of its %d events were rejected, and any others count: %s", len(faults), len(events), strings.Join(faults[:min(len(faults), maxListedFaults)], "; "))
}

// setAsideNote returns the operation that puts a record in the view set_aside. Recorders never read the
// users' topic, and a rebuild does not need it.
func (c *consumer) setAsideNote(r *kgo.Record, cause string) *ledgerv1.Operation {
	note := &ledgerv1.SetAside{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Cause: cause,
		Key: r.Key[:min(len(r.Key), policy.MaxValueLength)], Value: r.Value[:min(len(r.Value), maxKeptBytes)],
	}
	if c.namesPrivateAttribute(note.GetValue()) {
		note.Key, note.Value, note.Cause = nil, nil, cause+"; the record has a private attribute, so only the topic has it"
	} else if len(r.Value) > maxKeptBytes {
		note.Cause += fmt.Sprintf("; only the topic has more than the first %d bytes", maxKeptBytes)
	}
	// In a topic that a user created, a producer may have given its record any time.
	millis := max(0, min(r.Timestamp.UnixMilli(), c.config.Now().UnixMilli()))
	return &ledgerv1.Operation{
		Id: fmt.Sprintf("set_aside:%s:%d:%d:%d", r.Topic, r.Partition, r.Offset, millis), TimeUs: millis * 1000, Region: c.config.Region,
		Body: &ledgerv1.Operation_SetAside{SetAside: note},
	}
}

func (c *consumer) namesPrivateAttribute(value []byte) bool {
	history, now, seen := c.config.History, policy.InstantOf(c.config.Now()), map[string]bool{}
	for _, match := range jsonKey.FindAllSubmatch(value, -1) {
		key := string(match[1])
		if !seen[key] && policy.ValidateField("key", key) == nil && usagerow.IsPrivate(history, key, now) {
			return true
		}
		seen[key] = true
	}
	return false
}

func (c *consumer) publish(ctx context.Context, notes []*ledgerv1.Operation) error {
	if len(notes) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.config.Log.PublishOperations(ctx, notes...); err != nil {
		return err
	}
	c.setAside.Add(float64(len(notes)))
	first := notes[0].GetSetAside()
	c.config.Logger.Warn("set records of the events topic aside; the view set_aside has them", "records", len(notes),
		"partition", first.GetPartition(), "offset", first.GetOffset(), "cause", first.GetCause())
	return nil
}
