// Package servers starts real redis-server, Apache Kafka and Envoy processes on
// loopback, for tests, fault runs and benchmarks. Each can be stopped, killed,
// paused and started again, and none outlives the program that started it.
//
// .ci/install puts the programs where this package looks for them.
package servers

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"quotaledger/internal/embedded"
)

// startStopTimeout bounds a start or a stop. It is sized for a busy two-core machine.
const startStopTimeout = 3 * time.Minute

// Process is a program that can be run again and again with the same arguments.
type Process struct {
	// Args are the program's path and its arguments.
	Args []string
	// Env is added to this process's environment.
	Env []string
	// Log is the file that its output is appended to.
	Log string
	// Ready is polled after a start until it returns nil. It may be nil.
	Ready func() error

	mu  sync.Mutex
	run *run // nil before the first start
}

type run struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

func (r *run) ended() bool {
	select {
	case <-r.exited:
		return true
	default:
		return false
	}
}

// Start runs the program, unless it is running, and waits until it is ready.
func (p *Process) Start() error {
	r, err := p.spawn()
	if err == nil && p.Ready != nil {
		err = await(r.exited, p.Ready)
	}
	if err != nil {
		p.Kill()
		return fmt.Errorf("start %s: %w\n%s", filepath.Base(p.Args[0]), err, p.Tail())
	}
	return nil
}

func (p *Process) spawn() (*run, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run != nil && !p.run.ended() {
		return p.run, nil
	}
	log, err := os.OpenFile(p.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(p.Args[0], p.Args[1:]...)
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	cancelScript, err := atExit(`kill -9 "$1"`, strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	r := &run{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Wait reports the status.
		cancelScript()
		close(r.exited)
	}()
	p.run = r
	return r, nil
}

func (p *Process) latest() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// PID is the id of the latest run.
func (p *Process) PID() int { return p.latest().cmd.Process.Pid }

// Running reports whether the latest run has yet to end.
func (p *Process) Running() bool {
	r := p.latest()
	return r != nil && !r.ended()
}

func (p *Process) signal(s syscall.Signal) {
	if r := p.latest(); r != nil {
		_ = r.cmd.Process.Signal(s) // It fails only if the process has ended.
	}
}

// Pause freezes the process: its connections stay open, and nothing answers.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume ends a pause.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

// Stop sends SIGTERM and waits for the end.
func (p *Process) Stop() {
	p.signal(syscall.SIGTERM)
	p.Resume()
	p.Wait()
}

// Kill is kill -9, and waits for the end.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	p.Wait()
}

// Wait returns the exit status of the latest run, or -1 if a signal ended it. A
// process that does not end within minutes is killed.
func (p *Process) Wait() int {
	r := p.latest()
	if r == nil {
		return -1
	}
	defer time.AfterFunc(startStopTimeout, func() { _ = r.cmd.Process.Kill() }).Stop()
	<-r.exited
	return r.cmd.ProcessState.ExitCode()
}

// Tail is the end of the log.
func (p *Process) Tail() string {
	log, _ := os.ReadFile(p.Log)
	return string(bytes.TrimSpace(log[max(0, len(log)-6000):]))
}

// await polls until ready returns nil. A nil exited never closes.
func await(exited <-chan struct{}, ready func() error) error {
	giveUp := time.After(startStopTimeout)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			return fmt.Errorf("it ended before it was ready: %w", err)
		case <-giveUp:
			return fmt.Errorf("not ready after %s: %w", startStopTimeout, err)
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// atExit has a shell run script when this process ends, however it ends: the
// shell waits on a pipe, which the kernel then closes.
func atExit(script, argument string) (cancelScript func(), err error) {
	shell := exec.Command("sh", "-c", "read -r _ || { "+script+"; }", "sh", argument)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of Ctrl-C's reach
	pipe, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		_ = shell.Wait() // Waiting also keeps the pipe from being collected and closed.
		close(done)
	}()
	return func() {
		_, _ = io.WriteString(pipe, "\n")
		<-done
	}, nil
}

// TempDir makes a folder that is removed once this process has ended, for a
// server that lives as long as it does.
func TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "quotaledger-")
	if err != nil {
		return "", err
	}
	_, err = atExit(`sleep 1; rm -rf "$1"`, dir) // The pause lets its servers die first.
	return dir, err
}

// FreeAddr returns a loopback host and port that nothing listens on.
func FreeAddr() (string, error) {
	port, err := embedded.FreePort(0)
	return "127.0.0.1:" + strconv.Itoa(port), err
}
