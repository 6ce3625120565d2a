package servers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"quotaledger/internal/embedded"
)

// Redis is one redis-server that keeps nothing on disk, so it always starts empty.
type Redis struct {
	Process

	port    string
	secrets *Secrets
}

// redisBuild names the build that tests run, of those that .ci/install installs: redis-6, redis-8 or
// valkey. It is empty for the system's.
func redisBuild() string { return os.Getenv("QUOTALEDGER_TEST_REDIS") }

// RedisProgram returns the path of redis-server or redis-cli, in the build that QUOTALEDGER_TEST_REDIS names.
func RedisProgram(name string) (string, error) {
	if redisBuild() == "" {
		return Program(name)
	}
	path, err := exec.LookPath(installed(redisBuild(), "bin", name))
	if err != nil {
		return "", fmt.Errorf("QUOTALEDGER_TEST_REDIS takes redis-6, redis-8 or valkey, after `.ci/install redis`: %w", err)
	}
	return path, nil
}

// StartRedis starts a server with its files in dir. secrets may be nil. Each of
// settings is a line of redis.conf.
func StartRedis(dir string, secrets *Secrets, settings ...string) (*Redis, error) {
	return startRedis(dir, secrets, append([]string{`save ""`, "repl-diskless-sync-delay 0", "repl-diskless-load swapdb"}, settings...))
}

func startRedis(dir string, secrets *Secrets, settings []string, flags ...string) (*Redis, error) {
	program, err := RedisProgram("redis-server")
	if err != nil {
		return nil, err
	}
	port, err := embedded.FreePort(0)
	if err != nil {
		return nil, err
	}
	r := &Redis{port: strconv.Itoa(port), secrets: secrets}
	dir = filepath.Join(dir, "redis-"+r.port)
	settings = append(settings, "bind 127.0.0.1", "dir "+strconv.Quote(dir))
	if secrets == nil {
		settings = append(settings, "port "+r.port)
	} else {
		settings = append(settings, "port 0", "tls-port "+r.port, "tls-auth-clients no",
			"tls-cert-file "+strconv.Quote(secrets.CertFile), "tls-key-file "+strconv.Quote(secrets.KeyFile),
			"requirepass "+secrets.Password)
	}
	config := filepath.Join(dir, "redis.conf")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(config, []byte(strings.Join(settings, "\n")+"\n"), 0o600)); err != nil {
		return nil, err
	}
	r.Args = append([]string{program, config}, flags...)
	r.Log = filepath.Join(dir, "redis.log")
	r.Ready = func() error {
		// A plain dial first: go-redis logs each refused connection.
		if err := Listens(r.Addr())(); err != nil {
			return err
		}
		return r.Do("PING").Err()
	}
	if err := r.Start(); err != nil {
		return nil, err
	}
	return r, nil
}

// Addr is the server's host and port.
func (r *Redis) Addr() string { return "127.0.0.1:" + r.port }

// URL is the server's redis:// URL, or its rediss:// URL with the password.
func (r *Redis) URL() string {
	if r.secrets != nil {
		return "rediss://:" + r.secrets.Password + "@" + r.Addr()
	}
	return "redis://" + r.Addr()
}

// Do sends one command on a connection of its own.
func (r *Redis) Do(args ...any) *redis.Cmd {
	var password string
	var trust *tls.Config
	if r.secrets != nil {
		password, trust = r.secrets.Password, r.secrets.ClientTLS
	}
	client := redis.NewClient(&redis.Options{Addr: r.Addr(), Password: password, TLSConfig: trust, Protocol: 2, MaxRetries: -1, ReadTimeout: startStopTimeout})
	defer client.Close()
	return client.Do(context.Background(), args...)
}

// awaitReply repeats a command until its reply holds want.
func (r *Redis) awaitReply(want string, args ...any) error {
	return await(nil, func() error {
		reply, err := r.Do(args...).Result()
		if err == nil && !strings.Contains(fmt.Sprint(reply), want) {
			err = fmt.Errorf("%v at %s lacks %q: %v", args, r.Addr(), want, reply)
		}
		return err
	})
}

// RedisGroup is several servers that are used as one.
type RedisGroup []*Redis

// Addrs lists each server's host and port.
func (g RedisGroup) Addrs() []string {
	addrs := make([]string, len(g))
	for i, r := range g {
		addrs[i] = r.Addr()
	}
	return addrs
}

// Kill ends every server.
func (g RedisGroup) Kill() {
	for _, r := range g {
		r.Kill()
	}
}
