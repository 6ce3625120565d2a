# promtool test rules alerts_test.yaml
# Each series is healthy, or has a short blip, for 20 minutes, and then goes wrong.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="quotaledger"}', values: 1x20 0x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerProcessDown", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerProcessDown"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerProcessDown", alertstate="firing", severity="warning", job="quotaledger"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_check_duration_seconds_bucket{le="0.02"}', values: 0+100x20 2090+90x40}
      - {series: 'quotaledger_check_duration_seconds_bucket{le="1"}', values: 0+100x60}
      - {series: 'quotaledger_check_duration_seconds_bucket{le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerChecksSlow", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerChecksSlow"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerChecksSlow", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_decisions_total{reason="unavailable"}', values: 0x20 1+9x40}
      - {series: 'quotaledger_decisions_total{reason="quota"}', values: 0+9x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerChecksUnavailable", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerChecksUnavailable"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerChecksUnavailable", alertstate="firing", severity="critical", reason="unavailable"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_decisions_total{reason="ok"}', values: 0+90x60}
      - {series: 'quotaledger_decisions_total{reason="rate"}', values: 0+10x20 300+100x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerDenialsHigh", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerDenialsHigh"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerDenialsHigh", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_degraded_seconds_total', values: 0x5 3x14 10+60x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerDegraded", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerDegraded"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerDegraded", alertstate="firing", severity="critical"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_reconciler_redis_proven', values: 0 1x19 0x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerRedisUnproven", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerRedisUnproven"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerRedisUnproven", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_reconciler_failures_total', values: 0 1x19 2+30x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerReconcilerFailing", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerReconcilerFailing"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerReconcilerFailing", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_reconciler_overcounted_units_total', values: 0+1x20 120+100x40}
      - {series: 'quotaledger_decisions_total{reason="ok"}', values: 0+1000x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerCountError", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerCountError"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerCountError", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_journal_shipping_failed', values: 1 0x19 1x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerJournalBacklog", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerJournalBacklog"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerJournalBacklog", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_journal_bytes', values: 10x20 60x40}
      - {series: 'quotaledger_journal_max_bytes', values: 100x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerJournalFilling", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerJournalFilling"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerJournalFilling", alertstate="firing", severity="critical"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_recorder_set_aside_total', values: 0x20 1x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerEntriesDamaged", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerEntriesDamaged"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerEntriesDamaged", alertstate="firing", severity="critical"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_watermark_timestamp_seconds', values: 0+60x20 1200x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerLedgerBehind", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerLedgerBehind"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerLedgerBehind", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_policy_stale', values: 0x20 1x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerPolicyStale", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerPolicyStale"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerPolicyStale", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_policy_coverage_ratio', values: 0.5 1x19 0.5x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerPolicyCoverage", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerPolicyCoverage"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerPolicyCoverage", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_policy_rollbacks_total', values: 2x20 3x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerPolicyRolledBack", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerPolicyRolledBack"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerPolicyRolledBack", alertstate="firing", severity="info"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_trial_lag_seconds{instance="a"}', values: 3x20 60+60x40}
      - {series: 'quotaledger_trial_lag_seconds{instance="b"}', values: 600x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerTrialUnjudged", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerTrialUnjudged"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerTrialUnjudged", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_clock_offset_seconds', values: 0.1x20 -3x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerClockSkew", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerClockSkew"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerClockSkew", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_biller_close_overdue_seconds', values: 0+60x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerCloseLate", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerCloseLate"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerCloseLate", alertstate="firing", severity="warning"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_sink_failures_total{sink="erp"}', values: 0 1x19 2+1x40}
      - {series: 'quotaledger_sink_backlog{sink="erp"}', values: 0x20 5x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerSinkFailing", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerSinkFailing"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerSinkFailing", alertstate="firing", severity="warning", sink="erp"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_sink_dead_letters{sink="erp"}', values: 0x20 1x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerSinkDeadLetters", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerSinkDeadLetters"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerSinkDeadLetters", alertstate="firing", severity="warning", sink="erp"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: quotaledger_journal_bytes, values: 0x20 stale}
      - {series: quotaledger_recorder_records_total, values: 0x5 stale _ 0x22 stale}
      - {series: quotaledger_reconciler_redis_proven, values: 1x30 stale}
      - {series: quotaledger_biller_failures_total, values: 0x30 stale}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerRoleMissing", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerRoleMissing"}
        eval_time: 29m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerRoleMissing", alertstate="firing", severity="critical", role="enforcer"}', value: 1}]
      - expr: count(ALERTS{alertname="QuotaledgerRoleMissing", alertstate="firing"})
        eval_time: 50m
        exp_samples: [{labels: '{}', value: 4}]

  - interval: 1m
    input_series:
      - {series: 'quotaledger_access_refusals_total{door="grpc", reason="unauthenticated"}', values: 0x5 3x14 10+60x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerAccessRefused", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerAccessRefused"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerAccessRefused", alertstate="firing", severity="warning", door="grpc", reason="unauthenticated"}', value: 1}]

  # These rules read different metrics, so they share a group, which promtool runs faster.
  - interval: 1m
    input_series:
      - {series: 'quotaledger_config_reload_failing', values: 0x5 1 0x13 1x40}
      - {series: 'quotaledger_untrusted_keys', values: 0x5 1x2 0x11 1x40}
      - {series: 'quotaledger_history_incomplete', values: 0x5 1x2 0x11 1x40}
      - {series: 'quotaledger_console_sign_outs_unshared', values: 0x5 1x2 0x11 1x40}
      - {series: 'quotaledger_journal_bytes{instance="old"}', values: _x15 0x45}
      - {series: 'quotaledger_journal_bytes{instance="new"}', values: 0x60}
      - {series: 'quotaledger_ext_proc_open_calls{instance="new"}', values: 0x60}
      - {series: 'quotaledger_ext_proc_open_calls', values: 10x5 90x2 10x11 90x40}
      - {series: 'quotaledger_ext_proc_max_calls', values: 100x60}
      - {series: 'quotaledger_ext_proc_settled_calls_total{outcome="counted"}', values: 0+95x60}
      - {series: 'quotaledger_ext_proc_settled_calls_total{outcome="estimated"}', values: 0+5x20 200+100x40}
      - {series: 'quotaledger_api_calls_total{method="Send", code="OK"}', values: 0+90x60}
      - {series: 'quotaledger_api_calls_total{method="Send", code="InvalidArgument"}', values: 0+30x60}
      - {series: 'quotaledger_api_calls_total{method="Send", code="Unavailable"}', values: 0+1x20 60+40x40}
      - {series: 'quotaledger_events_total{outcome="new"}', values: 0+90x60}
      - {series: 'quotaledger_events_total{outcome="rejected"}', values: 0x20 5+5x40}
      - {series: 'quotaledger_events_set_aside_total', values: 0x60}
      - {series: 'quotaledger_events_unbilled_total', values: 0x20 5+5x40}
      - {series: 'quotaledger_approvals_longest_wait_seconds', values: 85000+60x60}
      - {series: 'quotaledger_decisions_total{reason="unpriced"}', values: 0x60}
      - {series: 'quotaledger_unpriced_settlements_total', values: 0x25 1x35}
      - {series: 'quotaledger_biller_balance_failures_total', values: 0x5 3x14 10+60x40}
      - {series: 'quotaledger_biller_refused_restatements_total', values: 0x25 1x35}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerConfigRefused", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerConfigRefused"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerConfigRefused", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerKeyUntrusted", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerKeyUntrusted"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerKeyUntrusted", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerHistoryIncomplete", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerHistoryIncomplete"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerHistoryIncomplete", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerSignOutsUnshared", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerSignOutsUnshared"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerSignOutsUnshared", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerEnforcerOutdated", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerEnforcerOutdated"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerEnforcerOutdated", alertstate="firing", severity="warning", instance="old"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerExtProcFull", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerExtProcFull"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerExtProcFull", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerCallsEstimated", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerCallsEstimated"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerCallsEstimated", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerBackendAPIFailing", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerBackendAPIFailing"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerBackendAPIFailing", alertstate="firing", severity="critical", method="Send"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerEventsRejected", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerEventsRejected"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerEventsRejected", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerEventsUnbilled", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerEventsUnbilled"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerEventsUnbilled", alertstate="firing", severity="info"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerApprovalWaiting", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerApprovalWaiting"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerApprovalWaiting", alertstate="firing", severity="info"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerUsageUnpriced", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerUsageUnpriced"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerUsageUnpriced", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerBalancesStale", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerBalancesStale"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerBalancesStale", alertstate="firing", severity="warning"}', value: 1}]
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerRestatementRefused", alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertname="QuotaledgerRestatementRefused"}
        eval_time: 50m
        exp_samples: [{labels: 'ALERTS{alertname="QuotaledgerRestatementRefused", alertstate="firing", severity="warning"}', value: 1}]

  # A deployment with no backend API misses none, as the earlier test of this rule shows. One that had it does.
  - interval: 1m
    input_series:
      - {series: quotaledger_events_set_aside_total, values: 0x20 stale}
      - {series: quotaledger_console_sign_outs_unshared, values: 0x20 stale}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="QuotaledgerRoleMissing", role=~"api|console"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: count(ALERTS{alertname="QuotaledgerRoleMissing", alertstate="firing", role=~"api|console"})
        eval_time: 50m
        exp_samples: [{labels: '{}', value: 2}]

  # A key that was blocked on purpose may go on calling.
  - interval: 1m
    input_series:
      - {series: 'quotaledger_decisions_total{reason="ok"}', values: 0+90x60}
      - {series: 'quotaledger_decisions_total{reason="blocked"}', values: 0+900x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="QuotaledgerDenialsHigh"}', eval_time: 50m, exp_samples: []}
