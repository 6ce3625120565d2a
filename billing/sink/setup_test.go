package sink_test

import (
	"context"
	"flag"
	"log/slog"
	"sync"
	"testing"

	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/billing/sink"
)

// TestMain runs all the tests at once, since they spend their time waiting for a courier's next look.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

func courierOf(t *testing.T, l *bt.Ledger, config sink.Config, name string) *sink.Courier {
	t.Helper()
	to, err := sink.Named(config, name)
	bt.Must(t, err)
	return &sink.Courier{Sink: to, Store: l.Store, Log: l.Log, Now: l.Now, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
}

// start runs a courier until stop is called, or the test ends.
func start(t *testing.T, c *sink.Courier) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func states(name string) string {
	return `SELECT state, attempts, count() FROM deliveries WHERE sink = '` + name + `' GROUP BY ALL ORDER BY ALL`
}
