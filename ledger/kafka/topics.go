package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quotaledger/internal/kafkameta"
)

// Topic is a topic's name without the prefix.
type Topic string

// The topics. Releases, Tenants, Operations and Shares have one partition, so all readers see one order.
const (
	Entries    Topic = "entries"
	Releases   Topic = "releases"
	Tenants    Topic = "tenants"
	Billing    Topic = "billing"
	Operations Topic = "operations"
	Shares     Topic = "shares"
	// Checkpoints has one partition too, and is compacted. It stays empty unless the entries have a retention.
	Checkpoints Topic = "checkpoints"
	// Deliveries has one partition too, and says what each sink has done with the billing events.
	Deliveries Topic = "deliveries"
	// Events is the one topic that users write to. The ledger is not rebuilt from it, and CreateTopics leaves it out.
	Events Topic = "events"
	// SignOuts has one partition, and only consoles use it. It is left out as Events is.
	SignOuts Topic = "sign_outs"
)

var allTopics = []Topic{Entries, Releases, Tenants, Billing, Operations, Shares, Checkpoints, Deliveries}

const defaultPartitions = 6

// eventsRetention is how long an event can wait for a process that reads it.
const eventsRetention = 30 * 24 * time.Hour

// signOutsRetention outlasts a session of the console.
const signOutsRetention = 24 * time.Hour

func (c Config) topics() []Topic {
	if c.EntriesOnly {
		return []Topic{Entries}
	}
	return allTopics
}

// TopicNames returns the full names of the topics that the cluster is to have.
func (c Config) TopicNames() []string {
	topics := c.topics()
	names := make([]string, len(topics))
	for i, t := range topics {
		names[i] = c.Topic(t)
	}
	return names
}

// layout returns how a topic is created.
func (c Config) layout(t Topic) (partitions int32, settings map[string]*string) {
	partitions = 1
	settings = map[string]*string{
		"cleanup.policy":  new("delete"),
		"retention.ms":    new("-1"),
		"retention.bytes": new("-1"),
	}
	if t == Entries || t == Billing || t == Events {
		partitions = cmp.Or(c.Partitions, defaultPartitions)
	}
	if t == Entries && c.Retention > 0 {
		settings["retention.ms"] = new(strconv.FormatInt(c.Retention.Milliseconds(), 10))
	}
	if t == Events {
		settings["retention.ms"] = new(strconv.FormatInt(eventsRetention.Milliseconds(), 10))
		// A producer may date a record by its usage, and a late one would then expire early.
		settings["message.timestamp.type"] = new("LogAppendTime")
	}
	if t == SignOuts {
		settings["retention.ms"] = new(strconv.FormatInt(signOutsRetention.Milliseconds(), 10))
	}
	if t == Checkpoints {
		settings["cleanup.policy"] = new("compact")
	}
	if t == Releases || t == Tenants {
		// The broker dates these records, so whoever holds a revoked key cannot backdate one.
		settings["message.timestamp.type"] = new("LogAppendTime")
	}
	return partitions, settings
}

// CreateTopics creates the topics that are missing, and waits until each has a leader. It changes
// no topic that exists, and needs no right to create if all do. After one success it does nothing.
// Under MustExist it creates none, and its error names those that are missing.
func (l *Log) CreateTopics(ctx context.Context) error {
	if l.created.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		ready, err := l.createMissing(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", l.config, err)
		}
		if ready {
			l.created.Store(true)
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s: waiting for the topics to have leaders: %w", l.config, ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (l *Log) createMissing(ctx context.Context) (ready bool, err error) {
	names := l.config.TopicNames()
	admin := kadm.NewClient(l.client)
	// Asking for the authorized operations bypasses the client's metadata cache, which would go on
	// reporting a new topic as unknown.
	found, err := admin.ListTopics(kadm.WithAuthorizedOps(ctx), names...)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return false, fmt.Errorf("cannot list the topics; grant Describe on each of %s: %w", strings.Join(names, ", "), err)
	} else if err != nil {
		return false, fmt.Errorf("cannot list the topics: %w", err)
	}
	ready = true
	var missing []string
	for i, t := range l.config.topics() {
		detail := found[names[i]]
		ready = ready && detail.Err == nil && len(detail.Partitions) > 0
		for _, p := range detail.Partitions {
			ready = ready && p.Leader >= 0
		}
		if !errors.Is(detail.Err, kerr.UnknownTopicOrPartition) {
			if detail.Err != nil && !kerr.IsRetriable(detail.Err) {
				return false, fmt.Errorf("topic %s: %w", names[i], detail.Err)
			}
			continue
		}
		if l.config.MustExist {
			missing = append(missing, names[i])
			continue
		}
		if err := l.create(ctx, admin, t); err != nil {
			return false, err
		}
	}
	if len(missing) > 0 {
		return false, fmt.Errorf("missing topics: %s; check topics.prefix, or start a recorder, which creates them", strings.Join(missing, ", "))
	}
	return ready, nil
}

// CreateTopic creates one topic if it is missing. It needs no right to create if the topic exists.
func (l *Log) CreateTopic(ctx context.Context, t Topic) error {
	found, err := kafkameta.Topics(ctx, l.client, l.config.Topic(t))
	if err == nil && len(found) == 0 {
		err = l.create(ctx, kadm.NewClient(l.client), t)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", l.config, err)
	}
	return nil
}

// create adds to a topic's layout the settings that keep acknowledged records when a broker fails. A
// managed service may refuse those, and then the topic gets its defaults, which Inspect judges.
func (l *Log) create(ctx context.Context, admin *kadm.Client, t Topic) error {
	name, replication := l.config.Topic(t), cmp.Or(l.config.Replication, -1)
	partitions, settings := l.config.layout(t)
	accepts := func(settings map[string]*string) (kadm.CreateTopicResponse, bool) {
		answers, err := admin.ValidateCreateTopics(ctx, partitions, replication, settings, name)
		return answers[name], err == nil && answers[name].Err == nil
	}
	safer := map[string]*string{uncleanElection: new("false")}
	// A dry run tells how many copies the topic would get, and the broker's own minimum, which may be higher.
	if plain, ok := accepts(settings); ok && max(replication, plain.ReplicationFactor) >= safeCopies {
		if has := plain.Configs[minInSync]; number(has.MaybeValue()) < 2 {
			safer[minInSync] = new("2")
		}
	}
	for key, value := range safer {
		settings[key] = value
		if _, ok := accepts(settings); !ok {
			delete(settings, key)
		}
	}
	switch answer, err := admin.CreateTopic(ctx, partitions, replication, settings, name); {
	case err == nil || errors.Is(err, kerr.TopicAlreadyExists):
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("cannot create topic %s; grant Create on it, or create it yourself: %w", name, err)
	default:
		return fmt.Errorf("cannot create topic %s: %w %s", name, err, answer.ErrMessage)
	}
}

// End returns the offset that the next record of a one-partition topic will get.
func (l *Log) End(ctx context.Context, t Topic) (int64, error) {
	if err := l.CreateTopics(ctx); err != nil {
		return 0, err
	}
	name := l.config.Topic(t)
	ends, err := kadm.NewClient(l.client).ListEndOffsets(ctx, name)
	if err = cmp.Or(err, ends.Error()); err != nil {
		return 0, fmt.Errorf("%s: cannot find the end of %s: %w", l.config, name, err)
	}
	if n := len(ends[name]); n != 1 {
		return 0, fmt.Errorf("%s: topic %s has %d partitions, and must have exactly one", l.config, name, n)
	}
	return ends[name][0].Offset, nil
}

// TopicID returns a text that changes when the topic is deleted and created again, and its offsets start over.
func (l *Log) TopicID(ctx context.Context, t Topic) (string, error) {
	if err := l.CreateTopics(ctx); err != nil {
		return "", err
	}
	id, err := kafkameta.ID(ctx, l.client, l.config.Topic(t))
	if err != nil {
		return "", fmt.Errorf("%s: %w", l.config, err)
	}
	return id, nil
}
