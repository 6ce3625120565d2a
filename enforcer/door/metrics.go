package door

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/status"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

// metrics are labelled only with words from this program, never with a caller's, so no flood of
// tenants can grow them.
type metrics struct {
	decisions, degraded, unrecorded, dropped, failures, settlements *prometheus.CounterVec
	latency                                                         *prometheus.HistogramVec

	unpricedSettlements prometheus.Counter

	// openCalls, maxCalls, bufferedBytes and endedCalls are of the door for Envoy's external processing.
	openCalls, maxCalls, bufferedBytes prometheus.Gauge
	endedCalls                         *prometheus.CounterVec

	hot hotKeys
	// degradedSecond is the latest second that degradedSeconds has counted.
	degradedSeconds prometheus.Counter
	degradedSecond  atomic.Int64
}

func newMetrics(registry prometheus.Registerer) *metrics {
	register := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return register.NewCounterVec(prometheus.CounterOpts{Namespace: "quotaledger", Name: name, Help: help}, labels)
	}
	gauge := func(name, help string) prometheus.Gauge {
		return register.NewGauge(prometheus.GaugeOpts{Namespace: "quotaledger", Name: name, Help: help})
	}
	m := &metrics{
		decisions:   counter("decisions_total", "Checks answered.", "door", "reason"),
		degraded:    counter("degraded_decisions_total", "Checks answered without Redis.", "door"),
		unrecorded:  counter("unrecorded_refusals_total", "Checks refused with no entry, for a full journal or overload.", "door"),
		dropped:     counter("dropped_checks_total", "Checks dropped uncharged, because the caller had gone or its deadline had passed.", "door"),
		failures:    counter("request_errors_total", "Requests that got an error in place of an answer, by gRPC code.", "door", "code"),
		settlements: counter("settlements_total", "Tickets presented.", "reason"),
		latency: register.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: "quotaledger", Name: "check_duration_seconds", Help: "Time to decide a check or a batch, queueing included.",
			Buckets: []float64{.00005, .0001, .00025, .0005, .001, .0025, .005, .01, .02, .05, .1, .25, .5, 1, 5},
		}, []string{"door"}),
		degradedSeconds: counter("degraded_seconds_total", "Seconds in which a check was answered without Redis.").WithLabelValues(),

		unpricedSettlements: counter("unpriced_settlements_total", "Settlements with usage that has no price, and so was not charged.").WithLabelValues(),

		maxCalls:      gauge("ext_proc_max_calls", "The most calls that may be in progress through Envoy's external processing."),
		openCalls:     gauge("ext_proc_open_calls", "Calls in progress through Envoy's external processing."),
		bufferedBytes: gauge("ext_proc_buffered_bytes", "Bytes of LLM requests that are held for their checks."),
		endedCalls:    counter("ext_proc_settled_calls_total", "Calls settled, by whether the usage was counted or estimated, or the upstream failed.", "outcome"),
	}
	for _, outcome := range []string{"counted", "estimated", "failed"} {
		m.endedCalls.WithLabelValues(outcome)
	}
	for _, reason := range []enforcer.SettleReason{enforcer.SettleOK, enforcer.SettleRepeated, enforcer.SettleExpired} {
		m.settlements.WithLabelValues(string(reason))
	}
	for rank := 1; rank <= hotRanks; rank++ {
		register.NewGaugeFunc(prometheus.GaugeOpts{
			Namespace: "quotaledger", Name: "hot_key_checks_per_second", ConstLabels: prometheus.Labels{"rank": strconv.Itoa(rank)},
			Help: "Checks for the busiest tenants, or attributes where there is no tenant, estimated over ten seconds.",
		}, func() float64 { return m.hot.perSecond(rank, time.Now()) })
	}
	return m
}

func (m *metrics) settled(s enforcer.Settled) {
	m.settlements.WithLabelValues(string(s.Reason)).Inc()
	if s.Reason == enforcer.SettleOK && s.Unpriced != "" {
		m.unpricedSettlements.Inc()
	}
}

func (m *metrics) callEnded(o enforcer.Outcome) {
	outcome := "counted"
	if o.Failed {
		outcome = "failed"
	} else if o.Estimated {
		outcome = "estimated"
	}
	m.endedCalls.WithLabelValues(outcome).Inc()
}

// doorCounts are one door's series, looked up once.
type doorCounts struct {
	all                           *metrics
	byReason                      map[enforcer.Reason]prometheus.Counter
	degraded, unrecorded, dropped prometheus.Counter
	failures                      *prometheus.CounterVec
	latency                       prometheus.Observer
}

func (m *metrics) door(name string) *doorCounts {
	counts := &doorCounts{
		all:        m,
		byReason:   map[enforcer.Reason]prometheus.Counter{},
		degraded:   m.degraded.WithLabelValues(name),
		unrecorded: m.unrecorded.WithLabelValues(name),
		dropped:    m.dropped.WithLabelValues(name),
		failures:   m.failures.MustCurryWith(prometheus.Labels{"door": name}),
		latency:    m.latency.WithLabelValues(name),
	}
	for _, reason := range []enforcer.Reason{
		enforcer.ReasonOK, enforcer.ReasonRate, enforcer.ReasonConcurrency, enforcer.ReasonQuota, enforcer.ReasonQueueTimeout,
		enforcer.ReasonSuspended, enforcer.ReasonBlocked, enforcer.ReasonUnknownTenant, enforcer.ReasonUnpriced, enforcer.ReasonNoPolicy, enforcer.ReasonUnavailable,
	} {
		counts.byReason[reason] = m.decisions.WithLabelValues(name, string(reason))
	}
	return counts
}

func (c *doorCounts) decided(r *policy.Request, a *enforcer.Answer) {
	c.all.hot.sample(r)
	if a.Dropped {
		c.dropped.Inc()
		return
	}
	c.byReason[a.Reason].Inc()
	if a.Degraded {
		c.degraded.Inc()
		if now, last := time.Now().Unix(), c.all.degradedSecond.Load(); now != last && c.all.degradedSecond.CompareAndSwap(last, now) {
			c.all.degradedSeconds.Inc()
		}
	}
	if a.Reason == enforcer.ReasonUnavailable && a.ID.Seq == 0 {
		c.unrecorded.Inc()
	}
}

func (c *doorCounts) took(start time.Time) { c.latency.Observe(time.Since(start).Seconds()) }

// failed counts err, and returns it with its gRPC status.
func (c *doorCounts) failed(err error) error {
	err = failure{err}
	c.failures.WithLabelValues(status.Code(err).String()).Inc()
	return err
}
