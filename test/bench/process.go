package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"quotaledger/internal/bench"
)

// processNames are the keys of cpuTimes, in the order of a table's columns.
var processNames = []string{"enforcers", "Redis", "api", "other roles", "Kafka", "ClickHouse"}

// cpuTimes holds the user and system time of each kind of process.
type cpuTimes map[string]time.Duration

// cpu reads what the rig's processes have used so far. It leaves out those that are not running.
func (r *rig) cpu() (cpuTimes, error) {
	pids := map[string][]int{"Redis": {r.redis.PID()}, "Kafka": {r.kafka.PID()}, "ClickHouse": {r.clickHouse.ClickHouse.PID()}}
	for name, processes := range map[string][]*server{"enforcers": r.enforcers, "api": {r.api}, "other roles": {r.back}} {
		for _, s := range processes {
			if s != nil && s.Running() {
				pids[name] = append(pids[name], s.PID())
			}
		}
	}
	times := cpuTimes{}
	for name := range pids {
		var err error
		if times[name], err = bench.CPU(pids[name]...); err != nil {
			return nil, err
		}
	}
	return times, nil
}

func (c cpuTimes) since(before cpuTimes) cpuTimes {
	used := cpuTimes{}
	for name := range c {
		used[name] = c[name] - before[name]
	}
	return used
}

func (c cpuTimes) front() time.Duration { return c["enforcers"] + c["Redis"] }

func (c cpuTimes) whole() (sum time.Duration) {
	for _, used := range c {
		sum += used
	}
	return sum
}

func (s *server) get(ctx context.Context, path string, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.web+path, http.NoBody)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s with %s", s.name, path, response.Status)
	}
	return read(response.Body)
}

// profile starts CPU profiles of the roles' processes, for as long as a load lasts, if they were asked for. A later
// load of the same part, API and tenants overwrites them.
func (r *rig) profile(ctx context.Context, load bench.Load) (await func() error) {
	var group errgroup.Group
	seconds := max(1, int(load.Duration.Seconds()))
	if load.Checks > 0 {
		seconds = 1 // It may end long before its time is up.
	}
	for _, s := range []*server{r.enforcers[0], r.api, r.back} {
		if s == nil || r.profiles == "" {
			continue
		}
		path := filepath.Join(r.profiles, fmt.Sprintf("%s-%s-%d-%s.pprof", r.part, load.API, load.Tenants, s.name))
		group.Go(func() error {
			return s.get(ctx, fmt.Sprint("/debug/pprof/profile?seconds=", seconds), func(body io.Reader) error {
				profile, err := io.ReadAll(body)
				return errors.Join(err, os.MkdirAll(r.profiles, 0o750), os.WriteFile(path, profile, 0o600))
			})
		})
	}
	return group.Wait
}

type metrics map[string]*dto.MetricFamily

func (s *server) metrics() (m metrics, err error) {
	err = s.get(context.Background(), "/metrics", func(body io.Reader) (err error) {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		m, err = parser.TextToMetricFamilies(body)
		return err
	})
	return m, err
}

// value adds up a gauge or a counter over its labels.
func (m metrics) value(name string) (sum float64) {
	for _, metric := range m[name].GetMetric() {
		sum += metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
	}
	return sum
}

// footprint is what a process holds.
type footprint struct{ megabytes, goroutines, files float64 }

func (s *server) footprint() (footprint, error) {
	m, err := s.metrics()
	return footprint{m.value("process_resident_memory_bytes") / 1e6, m.value("go_goroutines"), m.value("process_open_fds")}, err
}

// peakMegabytes is the most memory that the process has held.
func (s *server) peakMegabytes() (float64, error) {
	process, err := procfs.NewProc(s.PID())
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return float64(status.VmHWM) / 1e6, err
}
