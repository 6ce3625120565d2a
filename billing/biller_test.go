package billing_test

import (
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/billing"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/billing/internal/turn"
	"quotaledger/ledger/event"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
)

const paris = `
plans:
  pro:
    currency: EUR
    fee: 49
    limits:
      daily: {quota: 100/day, borrow: {max: 20, settle: repay}, overage: {price: 0.10}, alerts: [100]}
tenants:
  t0: {plan: pro, timezone: Europe/Paris}
  t1: {plan: pro, timezone: Europe/Paris}
  t2: {plan: pro}
`

// busyWeek has three tenants borrow on each of the six days around the end of March.
func busyWeek(t *testing.T) *bt.Ledger {
	t.Helper()
	l := bt.New(t, "2026-03-01 12:00", paris)
	enforcer := l.Enforcer()
	for day := range 6 {
		busyDay(enforcer, day)
	}
	enforcer.Record()
	return l
}

func busyDay(enforcer *bt.Stream, day int) (noon policy.Instant) {
	noon = bt.At("2026-03-28 12:00").Add(time.Duration(day) * 24 * time.Hour)
	for tenant := range 3 {
		enforcer.Call(bt.Call{Tenant: fmt.Sprint("t", tenant), At: noon, Units: int64(105 + 10*tenant)})
	}
	return noon
}

// facts are the events without what differs between two ledgers: times of emission and stream names.
func facts(l *bt.Ledger) []string {
	var all []string
	for id, e := range l.Events() {
		switch data := e.Data.(type) {
		case *event.Posting:
			all = append(all, fmt.Sprint(id, data.Total, data.Lines, data.UsageDigest))
		default:
			all = append(all, fmt.Sprint(id, data))
		}
	}
	slices.Sort(all)
	return all
}

func TestEveryWayOfRunningGivesTheSameEvents(t *testing.T) {
	t.Parallel()
	const end = "2026-04-05"
	daily := bt.New(t, "2026-03-01 12:00", paris)
	enforcer := daily.Enforcer()
	for day := range 6 {
		noon := busyDay(enforcer, day)
		enforcer.Record()
		daily.Close(noon.String())
	}
	daily.Close(end)
	daily.Close(end)
	want := facts(daily)
	if len(want) != 18+18+3 {
		t.Fatalf("got %d events, want 18 statements, 18 alerts and 3 closes", len(want))
	}
	for name, run := range map[string]func(*testing.T, *bt.Ledger){
		"after a week of downtime": func(_ *testing.T, l *bt.Ledger) { l.Close(end) },
		"every pass reads all the usage again": func(_ *testing.T, l *bt.Ledger) {
			l.KeepNew()
			for _, at := range []string{"2026-04-03", end, end} {
				l.Close(at)
			}
		},
		"three billers at once": func(t *testing.T, l *bt.Ledger) {
			l.Config.PageSize = 7
			l.Advance(end)
			var billers sync.WaitGroup
			for range 3 {
				biller := l.NewBiller()
				billers.Go(func() {
					if _, err := biller.Close(t.Context()); err != nil {
						t.Error(err)
					}
				})
			}
			billers.Wait()
		},
		"ClickHouse lost all that was emitted": func(t *testing.T, l *bt.Ledger) {
			l.Close("2026-04-03")
			for _, table := range []string{"billing_event_records", "postings", "statement_revisions", "threshold_records", "alert_records", "billing_progress"} {
				l.Exec(`TRUNCATE TABLE ` + table)
			}
			l.Advance(end)
			_, err := l.NewBiller().Close(t.Context())
			bt.Must(t, err)
		},
		"a crash after each commit": func(t *testing.T, l *bt.Ledger) {
			l.Advance(end)
			for _, table := range []string{"threshold_records", "statement_revisions", "postings"} {
				l.Exec(`ALTER TABLE ` + table + ` ADD CONSTRAINT crash CHECK tenant = ''`)
				if _, err := l.NewBiller().Close(t.Context()); err == nil {
					t.Errorf("closed, though %s took no rows", table)
				}
				l.Exec(`ALTER TABLE ` + table + ` DROP CONSTRAINT crash`)
			}
			l.Close(end)
		},
		"a crash before a commit": func(t *testing.T, l *bt.Ledger) {
			topic := l.Log.Config().Topic(kafka.Billing)
			crashed, err := l.Log.Config().NewClient(kgo.TransactionalID(topic + ".biller"))
			bt.Must(t, err)
			bt.Must(t, crashed.BeginTransaction())
			for _, r := range daily.Records(kafka.Billing) {
				bt.Must(t, crashed.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value}).FirstErr())
			}
			crashed.Close()
			l.Close(end)
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := busyWeek(t)
			run(t, l)
			if got := facts(l); !slices.Equal(got, want) {
				t.Errorf("got %d events, want %d:\n%v\n%v", len(got), len(want), got, want)
			}
			l.Want(`SELECT count(), uniqExact(event_id) FROM billing_events`, "39 39")
			l.Verified()
		})
	}
}

func TestAFencedBillerEmitsNothing(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", paris)
	alert := func(percent uint32) []event.Event {
		return []event.Event{{Time: 1, Data: &event.Threshold{Window: event.Window{Tenant: "t0"}, Percent: percent}}}
	}
	first, err := turn.Take(t.Context(), l.Log.Config(), l.Books)
	bt.Must(t, err)
	defer first.Close()
	bt.Must(t, first.Emit(t.Context(), alert(1)))
	second, err := turn.Take(t.Context(), l.Log.Config(), l.Books)
	bt.Must(t, err)
	defer second.Close()
	if err := first.Emit(t.Context(), alert(2)); !errors.Is(err, turn.ErrLost) {
		t.Errorf("got %v, want the turn lost", err)
	}
	bt.Must(t, second.Emit(t.Context(), alert(3)))
	l.Want(`SELECT percent FROM thresholds ORDER BY 1`, "1; 3")
	if events := l.Events(); len(events) != 2 {
		t.Errorf("Kafka has %v", slices.Collect(maps.Values(events)))
	}
}

func TestAPageOfEventsMayPassTheBrokersLimitOnABatch(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", paris)
	// One tenant's events share a partition, and hashed subjects do not compress.
	events := make([]event.Event, 20_000)
	for i := range events {
		subject := fmt.Sprintf("%x", sha512.Sum512(fmt.Append(nil, i)))
		events[i] = event.Event{Time: 1, Data: &event.Threshold{Window: event.Window{Tenant: "t0", Subject: subject}, Percent: 80}}
	}
	own, err := turn.Take(t.Context(), l.Log.Config(), l.Books)
	bt.Must(t, err)
	defer own.Close()
	bt.Must(t, own.Emit(t.Context(), events))
	l.Want(`SELECT count() FROM thresholds`, "20000")
}

func TestRunClosesOnItsSchedule(t *testing.T) {
	t.Parallel()
	l := busyWeek(t)
	l.Config.Schedule = "@every 1s"
	l.Advance("2026-03-29")
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	biller := l.NewBiller()
	running.Go(func() { _ = biller.Run(ctx) })
	defer running.Wait()
	defer stop()
	l.Await(`SELECT count() FROM statements WHERE final`, "3")
	l.Advance("2026-04-01")
	l.Await(`SELECT count() FROM periods`, "3")

	l.Config.Schedule = "daily"
	if _, err := billing.New(l.Config); err == nil {
		t.Error("took a schedule that is no cron expression")
	}
}
