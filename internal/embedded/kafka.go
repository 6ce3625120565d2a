package embedded

import (
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kfake"
)

// Kafka is one kfake broker that keeps its log in a folder.
type Kafka struct {
	dir   string
	port  int
	extra []kfake.Opt

	mu      sync.Mutex
	cluster *kfake.Cluster // nil while stopped
}

// StartKafka starts a broker on the log in dir, on port if that is free.
func StartKafka(dir string, port int, extra ...kfake.Opt) (*Kafka, error) {
	port, err := FreePort(port)
	if err != nil {
		return nil, fmt.Errorf("embedded Kafka: %w", err)
	}
	k := &Kafka{dir: dir, port: port, extra: extra}
	if err := k.Start(); err != nil {
		return nil, err
	}
	return k, nil
}

// Brokers lists the broker's host and port.
func (k *Kafka) Brokers() []string { return []string{hostPort(k.port)} }

// Start brings a stopped broker back, on its port and with its log. It does
// nothing to one that runs.
func (k *Kafka) Start() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.cluster != nil {
		return nil
	}
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.Ports(k.port), kfake.DataDir(k.dir)}, k.extra...)...)
	if err != nil {
		return fmt.Errorf("embedded Kafka at %s in %s: %w", hostPort(k.port), k.dir, err)
	}
	k.cluster = cluster
	return nil
}

// Stop syncs the log and closes every connection.
func (k *Kafka) Stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.cluster != nil {
		k.cluster.Close()
		k.cluster = nil
	}
}
