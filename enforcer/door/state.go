package door

import (
	"github.com/prometheus/client_golang/prometheus"

	"quotaledger/enforcer"
	"quotaledger/ledger/journal"
)

// NewCollector reports an enforcer's and its journal's own figures at each scrape.
func NewCollector(e *enforcer.Enforcer, j *journal.Journal) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		report := func(kind prometheus.ValueType, name, help string, value float64) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("quotaledger_"+name, help, nil, nil), kind, value)
		}
		counter := func(name, help string, value uint64) { report(prometheus.CounterValue, name, help, float64(value)) }
		gauge := func(name, help string, value float64) { report(prometheus.GaugeValue, name, help, value) }
		flag := func(name, help string, set bool) {
			if set {
				gauge(name, help, 1)
			} else {
				gauge(name, help, 0)
			}
		}

		s := e.Stats()
		counter("redis_calls_total", "Takes, give-backs and settlements sent to Redis.", s.RedisCalls)
		counter("redis_failures_total", "Redis calls with no answer in time.", s.RedisFailures)
		counter("folded_denials_total", "Denials that share an entry because the journal was nearly full.", s.Folded)
		counter("queued_checks_total", "Checks that waited in a queue.", s.Queued)
		counter("account_evictions_total", "Accounts dropped from memory.", s.Evictions)
		gauge("accounts", "Accounts in memory.", float64(s.Accounts))
		gauge("waiting_checks", "Checks in queues now.", float64(s.Waiting))
		gauge("enforcers", "The number that degraded allowances are divided by.", float64(s.Enforcers))
		gauge("policy_version", "The release in force; 0 for none.", float64(s.PolicyVersion))
		gauge("outage_seconds", "How long the degraded allowances have been running out.", s.Outage.Seconds())
		gauge("clock_offset_seconds", "How far Redis's clock is ahead of this machine's.", s.ClockOffset.Seconds())
		flag("policy_stale", "1 if the policy has passed its TTL.", s.PolicyStale)
		flag("redis_breaker_open", "1 while checks do not wait for Redis.", s.BreakerOpen)
		flag("redis_proven", "1 if Redis has been proven since it last restarted.", s.Proven)

		backlog := j.Stats()
		counter("journal_lost_entries_total", "Entries found damaged on disk before they were shipped.", backlog.Lost)
		gauge("journal_bytes", "Disk space that the journal takes.", float64(backlog.Bytes))
		gauge("journal_max_bytes", "The journal's cap.", float64(backlog.MaxBytes))
		gauge("journal_unshipped_entries", "Entries that Kafka has not acknowledged.", float64(backlog.Unshipped))
		flag("journal_shipping_failed", "1 if the latest attempt to reach Kafka failed.", backlog.ShipError != nil)
	})
}
