package embedded

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Database is the database that an embedded ClickHouse starts with.
const Database = "quotaledger"

const (
	productUser = "quotaledger"
	readerUser  = "reader"

	// The engine serves for as long as its start-up query runs. users.xml
	// counts these statements.
	serveForever = "SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP; " +
		"SELECT sleepEachRow(1) FROM system.numbers SETTINGS max_block_size=1, interactive_delay=10000000 FORMAT Null"

	startLimit = 3 * time.Minute
)

var (
	//go:embed config.xml
	serverConfig []byte
	//go:embed users.xml
	usersConfig string
)

type clickHouseAddress struct {
	NativePort     int    `json:"native_port"`
	HTTPPort       int    `json:"http_port"`
	Password       string `json:"password"`
	ReaderPassword string `json:"reader_password"`
}

// ClickHouse is ClickHouse's own engine, serving from a child process that never
// outlives this one.
type ClickHouse struct {
	dir     string
	library string
	address clickHouseAddress

	mu         sync.Mutex
	parentPipe *os.File // nil while stopped
	child      *os.Process
	exited     chan struct{}
}

func startClickHouse(ctx context.Context, dir string, last clickHouseAddress, progress io.Writer) (*ClickHouse, error) {
	c := &ClickHouse{}
	var errs [4]error
	c.library, errs[0] = library(ctx, progress)
	c.dir, errs[1] = filepath.Abs(dir)
	c.address.NativePort, errs[2] = FreePort(last.NativePort)
	c.address.HTTPPort, errs[3] = FreePort(last.HTTPPort)
	c.address.Password = cmp.Or(last.Password, rand.Text())
	c.address.ReaderPassword = cmp.Or(last.ReaderPassword, rand.Text())
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("embedded ClickHouse: %w", err)
	}
	if err := c.Start(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// Addr is the host and port of the native protocol.
func (c *ClickHouse) Addr() string { return hostPort(c.address.NativePort) }

// HTTPAddr is the host and port of the HTTP interface, which has the same users.
func (c *ClickHouse) HTTPAddr() string { return hostPort(c.address.HTTPPort) }

// URL reaches Database as the user that may do anything. It holds a password.
func (c *ClickHouse) URL() string { return c.url(productUser, c.address.Password) }

// ReadOnlyURL reaches Database as the user that may only select. It holds a password.
func (c *ClickHouse) ReadOnlyURL() string { return c.url(readerUser, c.address.ReaderPassword) }

func (c *ClickHouse) url(user, password string) string {
	u := url.URL{Scheme: "clickhouse", User: url.UserPassword(user, password), Host: c.Addr(), Path: "/" + Database}
	return u.String()
}

// Start brings a stopped engine back, on its ports and with its data. It does
// nothing to one that runs.
func (c *ClickHouse) Start(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parentPipe != nil {
		return nil
	}
	err := c.spawn()
	if err == nil {
		err = c.awaitReady(ctx)
	}
	if err != nil {
		c.stop()
		return fmt.Errorf("embedded ClickHouse at %s: %w", c.Addr(), err)
	}
	return nil
}

// Stop ends the child and waits for it. Every acknowledged insert is kept.
func (c *ClickHouse) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop()
}

// Signal sends a signal to the engine. After one that ends it, call Stop before Start.
func (c *ClickHouse) Signal(s os.Signal) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.child.Signal(s)
}

func (c *ClickHouse) stop() {
	if c.parentPipe != nil {
		c.parentPipe.Close()
		<-c.exited
		c.parentPipe = nil
	}
}

func (c *ClickHouse) logPath() string { return filepath.Join(c.dir, "engine.log") }

func (c *ClickHouse) spawn() error {
	users := strings.NewReplacer(
		"PRODUCT_DIGEST", passwordDigest(c.address.Password),
		"READER_DIGEST", passwordDigest(c.address.ReaderPassword),
	).Replace(usersConfig)
	config := filepath.Join(c.dir, "config.xml")
	self, err := os.Executable()
	if err = errors.Join(err,
		os.MkdirAll(c.dir, 0o700),
		os.WriteFile(config, serverConfig, 0o600),
		os.WriteFile(filepath.Join(c.dir, "users.xml"), []byte(users), 0o600),
	); err != nil {
		return err
	}
	log, err := os.Create(c.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	childEnd, parentEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer childEnd.Close()

	child := &exec.Cmd{
		Path: self,
		Args: []string{
			engineName, c.library, "clickhouse",
			"--path=" + filepath.Join(c.dir, "data"),
			"--config-file=" + config,
			"--log-level=error",
			"--listen_host=" + loopback,
			"--tcp_port=" + strconv.Itoa(c.address.NativePort),
			"--http_port=" + strconv.Itoa(c.address.HTTPPort),
			"--query=" + serveForever,
		},
		Dir:        c.dir,
		Stdout:     log,
		Stderr:     log,
		ExtraFiles: []*os.File{childEnd},
		// A session of its own: Ctrl-C must not take ClickHouse from a parent that is still draining.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := child.Start(); err != nil {
		parentEnd.Close()
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = child.Wait() // It only ever ends by a signal or a failure, which its log explains.
		close(exited)
	}()
	c.parentPipe, c.child, c.exited = parentEnd, child.Process, exited
	return nil
}

func passwordDigest(password string) string {
	sum := sha256.Sum256([]byte(password))
	return hex.EncodeToString(sum[:])
}

func (c *ClickHouse) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		err := c.createDatabase(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-c.exited:
			return fmt.Errorf("the engine ended as it started: %s; see %s", c.loggedFailure(), c.logPath())
		case <-ctx.Done():
			return fmt.Errorf("%w; last answer: %w; see %s", ctx.Err(), err, c.logPath())
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// loggedFailure is the log's first exception, or else its last line.
func (c *ClickHouse) loggedFailure() string {
	log, _ := os.ReadFile(c.logPath())
	var line string
	for line = range strings.Lines(strings.TrimSpace(string(log))) {
		if _, exception, found := strings.Cut(line, "Exception: "); found {
			line, _, _ = strings.Cut(exception, " (version ")
			break
		}
	}
	return line
}

// createDatabase goes through HTTP, which opens last: success proves both ports.
func (c *ClickHouse) createDatabase(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.HTTPAddr(), strings.NewReader("CREATE DATABASE IF NOT EXISTS "+Database))
	if err != nil {
		return err
	}
	request.SetBasicAuth(productUser, c.address.Password)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
		return fmt.Errorf("%s: %s", response.Status, body)
	}
	return nil
}

// PID is the id of the engine's latest process.
func (c *ClickHouse) PID() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.child.Pid
}
