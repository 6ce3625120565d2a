// Package kafka reaches the log: it names and creates the topics, makes clients, and writes
// entries and operations. A write that returns nil has been acknowledged by every in-sync replica.
// One that fails may still arrive, so every reader must tolerate a record twice.
package kafka

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Config says where the log is. Only Brokers is required.
type Config struct {
	Brokers []string
	// Prefix starts every topic's name. The default is "quotaledger".
	Prefix string
	// TLS is nil for plain text.
	TLS  *tls.Config
	SASL SASL
	// EntriesOnly marks a region's own cluster, which has no other topic.
	EntriesOnly bool
	// MustExist makes a missing topic an error, where it would be created.
	MustExist bool

	// The fields below apply only when a topic is created.

	// Partitions is how many the entries, billing and events topics have, and so how many readers can share each. The default is 6.
	Partitions int32
	// Replication is the number of copies. The default is the broker's.
	Replication int16
	// Retention is how long the entries topic keeps a record. The default is forever, as for the other topics.
	Retention time.Duration

	login *login
}

// Topic returns a topic's full name.
func (c Config) Topic(t Topic) string { return cmp.Or(c.Prefix, "quotaledger") + "." + string(t) }

// String names the store and its address, for messages.
func (c Config) String() string { return "Kafka at " + strings.Join(c.Brokers, ",") }

// NewClient returns a client with the config's brokers and login, and then opts. It does no I/O.
func (c Config) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	if len(c.Brokers) == 0 {
		return nil, errors.New("no Kafka brokers are set: name them with --kafka or in the config")
	}
	all := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.ClientID("quotaledger"),
		kgo.DisableClientMetrics(),
		kgo.DialTimeout(5 * time.Second),
		// The library's defaults would take up to 10 s to notice that a broker is back.
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.RetryBackoffFn(backoff),
	}
	if c.TLS != nil {
		all = append(all, kgo.DialTLSConfig(c.TLS))
	}
	c, err := c.withLogin()
	if err != nil {
		return nil, err
	}
	if c.login != nil {
		all = append(all, kgo.SASL(c.login.mechanism))
	}
	client, err := kgo.NewClient(append(all, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c, err)
	}
	return client, nil
}

// backoff grows to between half a second and a second.
func backoff(failures int) time.Duration {
	half := time.Duration(min(max(failures, 1), 10)) * 50 * time.Millisecond
	return half + rand.N(half)
}
