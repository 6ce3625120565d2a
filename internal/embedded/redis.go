package embedded

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// Redis is miniredis, with the identity and the expiry of a real server. It
// keeps nothing on disk: counters are a cache of the ledger.
type Redis struct {
	port int

	mu   sync.Mutex
	stop func() // nil while stopped
}

// StartRedis starts an empty Redis, on port if that is free.
func StartRedis(port int) (*Redis, error) {
	port, err := FreePort(port)
	if err != nil {
		return nil, fmt.Errorf("embedded Redis: %w", err)
	}
	r := &Redis{port: port}
	if err := r.Start(); err != nil {
		return nil, err
	}
	return r, nil
}

// Addr is the server's host and port.
func (r *Redis) Addr() string { return hostPort(r.port) }

// URL is the server's redis:// URL.
func (r *Redis) URL() string { return "redis://" + r.Addr() }

// Start brings a stopped Redis back on its port: empty, and with a new run id
// and replication id. It does nothing to one that runs.
func (r *Redis) Start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop != nil {
		return nil
	}
	m := miniredis.NewMiniRedis()
	if err := m.StartAddr(r.Addr()); err != nil {
		return fmt.Errorf("embedded Redis at %s: %w", r.Addr(), err)
	}
	expiry := &expiryClock{server: m, last: time.Now()}
	info := "# Server\r\nredis_version:7.0.0\r\nredis_mode:standalone\r\nrun_id:" + serverID() + "\r\n\r\n" +
		"# Memory\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\n\r\n" +
		"# Replication\r\nrole:master\r\nconnected_slaves:0\r\nmaster_replid:" + serverID() + "\r\n"
	m.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		switch command {
		case "INFO":
			peer.WriteBulk(info)
			return true
		case "EVAL", "EVALSHA":
			expiry.advance()
		}
		return false
	})
	stopped := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() { expiry.run(stopped) })
	r.stop = func() {
		close(stopped)
		ticking.Wait()
		m.Close()
	}
	return nil
}

// Stop closes every connection and forgets every key.
func (r *Redis) Stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop != nil {
		r.stop()
		r.stop = nil
	}
}

func serverID() string {
	var id [20]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// expiryClock ages keys before a script and on a timer. miniredis's own ClockTTL
// sorts every key at each access, which a script makes dozens of.
type expiryClock struct {
	server *miniredis.Miniredis

	mu   sync.Mutex
	last time.Time
}

func (c *expiryClock) run(stopped <-chan struct{}) {
	tick := time.NewTicker(250 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			c.advance()
		case <-stopped:
			return
		}
	}
}

func (c *expiryClock) advance() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if elapsed := time.Since(c.last); elapsed >= time.Millisecond {
		c.last = c.last.Add(elapsed)
		c.server.FastForward(elapsed)
	}
}
