# Each `runbook` is an entry of the manual; put your copy's address in front of it.
groups:
  - name: quotaledger
    rules:
      - alert: QuotaledgerProcessDown
        expr: up{job=~".*quotaledger.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A process does not answer its scrape.
          runbook: docs/runbook.md#quotaledgerprocessdown

      # The roles api and console are optional, so each is missed only for a day after it was last seen.
      - alert: QuotaledgerRoleMissing
        expr: >-
          label_replace(absent(quotaledger_journal_bytes), "role", "enforcer", "", "")
          or label_replace(absent(quotaledger_recorder_records_total), "role", "recorder", "", "")
          or label_replace(absent(quotaledger_reconciler_redis_proven), "role", "reconciler", "", "")
          or label_replace(absent(quotaledger_biller_failures_total), "role", "biller", "", "")
          or label_replace(absent(quotaledger_events_set_aside_total) and on () count(last_over_time(quotaledger_events_set_aside_total[1d])), "role", "api", "", "")
          or label_replace(absent(quotaledger_console_sign_outs_unshared) and on () count(last_over_time(quotaledger_console_sign_outs_unshared[1d])), "role", "console", "", "")
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process with this role is scraped, so its own alerts cannot fire.
          runbook: docs/runbook.md#quotaledgerrolemissing

      - alert: QuotaledgerAccessRefused
        expr: sum by (door, reason) (rate(quotaledger_access_refusals_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests keep being refused access. A gateway that fails open serves them unchecked.
          runbook: docs/runbook.md#quotaledgeraccessrefused

      - alert: QuotaledgerChecksSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(quotaledger_check_duration_seconds_bucket[5m]))) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of checks take longer than the 20 ms that Envoy waits by default.
          runbook: docs/runbook.md#quotaledgerchecksslow

      - alert: QuotaledgerChecksUnavailable
        expr: sum by (reason) (rate(quotaledger_decisions_total{reason=~"unavailable|no_policy"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Calls are refused for an outage or a missing policy, not for a limit.
          runbook: docs/runbook.md#quotaledgerchecksunavailable

      - alert: QuotaledgerDenialsHigh
        expr: sum(rate(quotaledger_decisions_total{reason!~"ok|blocked"}[5m])) / sum(rate(quotaledger_decisions_total{reason!="blocked"}[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a quarter of the checks are denied, leaving out those that a block refuses.
          runbook: docs/runbook.md#quotaledgerdenialshigh

      - alert: QuotaledgerDegraded
        expr: sum(rate(quotaledger_degraded_seconds_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Enforcers decide without Redis, on allowances that expire.
          runbook: docs/runbook.md#quotaledgerdegraded

      - alert: QuotaledgerRedisUnproven
        expr: quotaledger_reconciler_redis_proven == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The reconciler cannot finish proving Redis.
          runbook: docs/runbook.md#quotaledgerredisunproven

      - alert: QuotaledgerReconcilerFailing
        expr: rate(quotaledger_reconciler_failures_total[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Counters are not being repaired.
          runbook: docs/runbook.md#quotaledgerreconcilerfailing

      - alert: QuotaledgerCountError
        expr: sum(rate(quotaledger_reconciler_overcounted_units_total[5m])) / sum(rate(quotaledger_decisions_total[5m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Repairs keep returning units that were taken and never spent.
          runbook: docs/runbook.md#quotaledgercounterror

      - alert: QuotaledgerJournalBacklog
        expr: quotaledger_journal_shipping_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An enforcer cannot ship its journal to Kafka.
          runbook: docs/runbook.md#quotaledgerjournalbacklog

      - alert: QuotaledgerJournalFilling
        expr: quotaledger_journal_bytes / quotaledger_journal_max_bytes > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A journal is past half of its cap. At the cap its enforcer refuses every call.
          runbook: docs/runbook.md#quotaledgerjournalfilling

      - alert: QuotaledgerEntriesDamaged
        expr: increase(quotaledger_journal_lost_entries_total[1h]) > 0 or increase(quotaledger_recorder_set_aside_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Entries were damaged on disk or in Kafka.
          runbook: docs/runbook.md#quotaledgerentriesdamaged

      - alert: QuotaledgerLedgerBehind
        expr: time() - quotaledger_watermark_timestamp_seconds > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The watermark is more than five minutes old.
          runbook: docs/runbook.md#quotaledgerledgerbehind

      - alert: QuotaledgerPolicyStale
        expr: quotaledger_policy_stale == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An enforcer has had no word from the releases topic within the TTL.
          runbook: docs/runbook.md#quotaledgerpolicystale

      - alert: QuotaledgerPolicyCoverage
        expr: min(quotaledger_policy_coverage_ratio) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Not every enforcer has the release in force.
          runbook: docs/runbook.md#quotaledgerpolicycoverage

      - alert: QuotaledgerPolicyRolledBack
        expr: max(increase(quotaledger_policy_rollbacks_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A release was rolled back.
          runbook: docs/runbook.md#quotaledgerpolicyrolledback

      - alert: QuotaledgerTrialUnjudged
        expr: min(quotaledger_trial_lag_seconds) > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: A canary or a shadow runs, and no recorder has compared its last two minutes.
          runbook: docs/runbook.md#quotaledgertrialunjudged

      - alert: QuotaledgerClockSkew
        expr: abs(quotaledger_clock_offset_seconds) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An enforcer's clock is more than a second from that of Redis.
          runbook: docs/runbook.md#quotaledgerclockskew

      - alert: QuotaledgerCloseLate
        expr: max(quotaledger_biller_close_overdue_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: A period is half an hour past its grace time, and not closed.
          runbook: docs/runbook.md#quotaledgercloselate

      - alert: QuotaledgerSinkFailing
        expr: sum by (sink) (rate(quotaledger_sink_failures_total[1h])) > 0 and max by (sink) (quotaledger_sink_backlog) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A sink does not take its billing events.
          runbook: docs/runbook.md#quotaledgersinkfailing

      - alert: QuotaledgerSinkDeadLetters
        expr: max by (sink) (quotaledger_sink_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: Billing events wait for a person.
          runbook: docs/runbook.md#quotaledgersinkdeadletters

      - alert: QuotaledgerConfigRefused
        expr: quotaledger_config_reload_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A process refuses its changed config, and keeps its earlier callers and keys.
          runbook: docs/runbook.md#quotaledgerconfigrefused

      - alert: QuotaledgerKeyUntrusted
        expr: quotaledger_untrusted_keys > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A process ignores records because it does not trust the key that signed them.
          runbook: docs/runbook.md#quotaledgerkeyuntrusted

      - alert: QuotaledgerHistoryIncomplete
        expr: quotaledger_history_incomplete == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A process holds other releases or tenant records than it would read at a new start.
          runbook: docs/runbook.md#quotaledgerhistoryincomplete

      - alert: QuotaledgerSignOutsUnshared
        expr: quotaledger_console_sign_outs_unshared == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A console cannot share sign-outs with the others.
          runbook: docs/runbook.md#quotaledgersignoutsunshared

      - alert: QuotaledgerEnforcerOutdated
        expr: quotaledger_journal_bytes unless quotaledger_ext_proc_open_calls
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An enforcer runs the first release, which ignores blocks and overrides.
          runbook: docs/runbook.md#quotaledgerenforceroutdated

      - alert: QuotaledgerExtProcFull
        expr: quotaledger_ext_proc_open_calls / quotaledger_ext_proc_max_calls > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An enforcer is near the most calls that it holds open for Envoy's external processing.
          runbook: docs/runbook.md#quotaledgerextprocfull

      - alert: QuotaledgerCallsEstimated
        expr: sum(rate(quotaledger_ext_proc_settled_calls_total{outcome="estimated"}[5m])) / sum(rate(quotaledger_ext_proc_settled_calls_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of the calls through external processing are charged an estimate.
          runbook: docs/runbook.md#quotaledgercallsestimated

      - alert: QuotaledgerBackendAPIFailing
        expr: >-
          sum by (method) (rate(quotaledger_api_calls_total{code=~"Unavailable|DeadlineExceeded|Internal|Unknown"}[5m]))
          / sum by (method) (rate(quotaledger_api_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: More than 5% of the calls to a method of the backend API fail through no fault of the caller.
          runbook: docs/runbook.md#quotaledgerbackendapifailing

      - alert: QuotaledgerEventsRejected
        expr: sum(rate(quotaledger_events_total{outcome="rejected"}[15m])) > 0 or sum(increase(quotaledger_events_set_aside_total[1h])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Usage events are rejected or set aside, and so are not billed.
          runbook: docs/runbook.md#quotaledgereventsrejected

      - alert: QuotaledgerEventsUnbilled
        expr: sum(rate(quotaledger_events_unbilled_total[15m])) > 0
        for: 20m
        labels: {severity: info}
        annotations:
          summary: Events are accepted with usage that has no price or no quota.
          runbook: docs/runbook.md#quotaledgereventsunbilled

      - alert: QuotaledgerApprovalWaiting
        expr: max(quotaledger_approvals_longest_wait_seconds) > 86400
        labels: {severity: info}
        annotations:
          summary: A write has waited more than a day for a second person.
          runbook: docs/runbook.md#quotaledgerapprovalwaiting

      - alert: QuotaledgerUsageUnpriced
        expr: sum(increase(quotaledger_decisions_total{reason="unpriced"}[1h])) > 0 or sum(increase(quotaledger_unpriced_settlements_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Calls bring usage that has no price. Checks are refused, and settlements are not charged in full.
          runbook: docs/runbook.md#quotaledgerusageunpriced

      - alert: QuotaledgerBalancesStale
        expr: rate(quotaledger_biller_balance_failures_total[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A biller cannot update tenants' credit or raise their alerts.
          runbook: docs/runbook.md#quotaledgerbalancesstale

      - alert: QuotaledgerRestatementRefused
        expr: sum(increase(quotaledger_biller_refused_restatements_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Past usage could not be moved to the terms that are now known to have held.
          runbook: docs/runbook.md#quotaledgerrestatementrefused
