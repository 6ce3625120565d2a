package watermark_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/watermark"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func second(n int) policy.Instant { return policy.Instant(0).Add(time.Duration(n) * time.Second) }

func enforcer(name string, seq uint64, at int) ledger.Stream {
	return ledger.Stream{Name: name, Kind: ledger.EnforcerStream, Region: "eu", HighestSeq: seq, LastTime: second(at), CompleteTime: second(at)}
}

func TestWhatHoldsTheWatermark(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*ledger.Stream)
		renewed int
		want    int
	}{
		"an open stream":          {func(*ledger.Stream) {}, 0, 50},
		"a closed stream":         {func(s *ledger.Stream) { s.Closed = true }, 99, 100},
		"another region's stream": {func(s *ledger.Stream) { s.Region = "us" }, 0, 100},
		"an import":               {func(s *ledger.Stream) { s.Kind = ledger.ImportStream }, 0, 100},
		"a stream only in Redis":  {func(s *ledger.Stream) { s.Name, s.Closed = "other", true }, 99, 0},
		"a closed stream's gap": {func(s *ledger.Stream) {
			s.Closed, s.Gaps, s.CompleteTime = true, []ledger.Gap{{First: 3, Last: 4}}, second(20)
		}, 0, 20},
		"an abandoned stream":           {func(s *ledger.Stream) { s.AbandonedAt, s.AbandonedSeq = second(90), 9 }, 60, 100},
		"abandoned, and renewed since":  {func(s *ledger.Stream) { s.AbandonedAt, s.AbandonedSeq = second(90), 9 }, 95, 50},
		"abandoned, and shipping again": {func(s *ledger.Stream) { s.AbandonedAt, s.AbandonedSeq = second(90), 8 }, 0, 50},
	} {
		stream := enforcer("a", 9, 50)
		c.change(&stream)
		var registry counter.Registry
		if c.renewed > 0 {
			registry.Streams = []counter.Registration{{Stream: "a", Renewed: second(c.renewed)}}
		}
		if got := watermark.Of(second(100), watermark.Holds("eu", registry, []ledger.Stream{stream})); got != second(c.want) {
			t.Errorf("%s: watermark %s, want %s", name, got, second(c.want))
		}
	}
}

// world is the stores' state, set by hand. The recorder's tests run a Keeper on the real ones.
type world struct {
	registry      counter.Registry
	redisDown     bool
	end, recorded int64
	streams       []ledger.Stream
	mark          policy.Instant
	abandoned     []string
	// rest is the keeper's setting, which woken refuses. reads counts the reads of the ledger.
	rest  time.Duration
	woken bool
	reads int
}

func (w *world) OfferRest(context.Context, time.Duration) (bool, error) { return !w.woken, nil }

func (w *world) Registry(context.Context) (counter.Registry, error) {
	if w.redisDown {
		return counter.Registry{}, errors.New("down")
	}
	registry := w.registry
	registry.Streams = slices.Clone(registry.Streams)
	return registry, nil
}

func (w *world) Ends(context.Context) (watermark.Position, error) {
	return watermark.Position{{}: w.end}, nil
}

func (w *world) Recorded(context.Context) (watermark.Position, error) {
	w.reads++
	return watermark.Position{{}: w.recorded}, nil
}

func (w *world) OpenStreams(context.Context, ...string) ([]ledger.Stream, error) {
	return w.streams, nil
}

func (w *world) RaiseWatermark(_ context.Context, _ string, to policy.Instant) error {
	w.mark = max(w.mark, to)
	return nil
}

func (w *world) PublishOperations(_ context.Context, operations ...*ledgerv1.Operation) error {
	for _, op := range operations {
		w.abandoned = append(w.abandoned, op.GetAbandonment().GetStream())
	}
	return nil
}

// keep returns a function that ticks once a second up to the given one, calling each first.
func keep(t *testing.T, w *world) func(until int, each func()) {
	keeper := watermark.NewKeeper(watermark.Config{
		Region: "eu", Registry: w, Offsets: w, Ledger: w, Publisher: w, Log: slog.New(slog.DiscardHandler), Rest: w.rest, Rester: w,
	})
	return func(until int, each func()) {
		for w.registry.Now < second(until) {
			w.registry.Now += second(1)
			if each != nil {
				each()
			}
			if err := keeper.Tick(t.Context()); (err != nil) != w.redisDown {
				t.Fatal(err)
			}
		}
	}
}

func TestSilenceCountsOnlyWhileBothStoresCouldHaveHeard(t *testing.T) {
	for name, c := range map[string]struct {
		until100 func(*world)
		at       int
	}{
		"silent from the start":       {func(*world) {}, 122},
		"renewing in Redis alone":     {func(w *world) { w.registry.Streams = []counter.Registration{{Stream: "a", Renewed: w.registry.Now}} }, 220},
		"shipping old entries":        {func(w *world) { w.streams[0].HighestSeq++ }, 220},
		"Redis was down":              {func(w *world) { w.redisDown = w.registry.Now > second(10) }, 221},
		"Redis was flushed meanwhile": {func(w *world) { w.registry.Since = w.registry.Now / second(100) * second(100) }, 220},
	} {
		w := &world{streams: []ledger.Stream{enforcer("a", 1, 1)}}
		run := keep(t, w)
		run(100, func() { c.until100(w) })
		w.redisDown = false
		if run(c.at-1, nil); len(w.abandoned) > 0 {
			t.Errorf("%s: abandoned before second %d", name, c.at)
		}
		if run(c.at, nil); !slices.Equal(w.abandoned, []string{"a"}) || w.mark != second(1) {
			t.Errorf("%s: at second %d abandoned %v, with the watermark at %s", name, c.at, w.abandoned, w.mark)
		}
	}
}

func TestARecorderThatStaysBehindStillMovesTheWatermark(t *testing.T) {
	w := &world{}
	keep(t, w)(1000, func() { w.end++; w.recorded = max(0, w.end-200) })
	if w.mark < second(600) || w.mark > second(800) {
		t.Errorf("200 s behind at second 1000, the watermark is %s", w.mark)
	}
}

func TestAFreshRedisMovesNoWatermark(t *testing.T) {
	w := &world{registry: counter.Registry{Now: second(10), Since: second(10)}}
	run := keep(t, w)
	if run(11, nil); w.mark != 0 {
		t.Errorf("before enforcers could register, the watermark is %s", w.mark)
	}
	if run(12, nil); w.mark != second(12) {
		t.Errorf("after that, it is %s", w.mark)
	}
}

func TestARestSparesTheLedgerAndDelaysNoWaiter(t *testing.T) {
	w := &world{rest: 20 * time.Second}
	run := keep(t, w)
	step := func(what string, until, reads, mark int) {
		t.Helper()
		w.reads = 0
		if run(until, nil); w.reads != reads || w.mark != second(mark) {
			t.Errorf("%s: %d reads and the watermark %s; want %d and %s", what, w.reads, w.mark, reads, second(mark))
		}
	}
	step("after a start", 10, 9, 10)
	step("at rest", 55, 2, 50)
	w.end, w.recorded = 1, 1
	step("once the log moves", 60, 1, 56)
	w.woken = true
	step("woken", 63, 3, 63)
	w.woken, w.registry.Since = false, second(63)
	step("after Redis was wiped", 72, 8, 72)
}

func TestARestDelaysNoAbandonment(t *testing.T) {
	w := &world{rest: 19 * time.Second, streams: []ledger.Stream{enforcer("a", 1, 1)}}
	run := keep(t, w)
	if run(121, nil); len(w.abandoned) > 0 || w.reads > 20 {
		t.Errorf("before its time, abandoned %v after %d reads", w.abandoned, w.reads)
	}
	if run(122, nil); !slices.Equal(w.abandoned, []string{"a"}) {
		t.Errorf("at its time, abandoned %v", w.abandoned)
	}
}
