# The dashboard's panels, three to a row. Each query is under its legend, and SERIES stands for one release's matchers.
- title: Throughput
  unit: cps
  queries:
    "in {{topic}}": sum by (topic) (rate(thalweg_records_in_total{SERIES}[$__rate_interval]))
    "out {{topic}}": sum by (topic) (rate(thalweg_records_out_total{SERIES}[$__rate_interval]))
- title: Lag
  unit: short
  queries:
    "{{topic}}": sum by (topic) (min by (topic, partition) (thalweg_lag_records{SERIES}))
- title: End-to-end latency
  unit: s
  queries:
    p50: histogram_quantile(0.5, sum by (le) (rate(thalweg_end_to_end_latency_seconds_bucket{SERIES}[$__rate_interval])))
    p99: histogram_quantile(0.99, sum by (le) (rate(thalweg_end_to_end_latency_seconds_bucket{SERIES}[$__rate_interval])))
- title: Workers kept busy by each step
  unit: short
  queries:
    "{{step}}": sum by (step) (rate(thalweg_step_busy_seconds_total{SERIES}[$__rate_interval]))
- title: Busy and backpressured
  unit: percentunit
  queries:
    "busy {{pod}}": max by (pod) (thalweg_busy_ratio{SERIES})
    "backpressured {{pod}}": max by (pod) (thalweg_backpressure_ratio{SERIES})
- title: Watermark behind the clock
  unit: s
  queries:
    "{{step}}": time() - min by (step) (thalweg_watermark_seconds{SERIES})
- title: Late, dropped and dead-lettered
  unit: cps
  queries:
    late: sum(rate(thalweg_records_late_total{SERIES}[$__rate_interval]))
    "dropped: {{reason}}": sum by (reason) (rate(thalweg_records_dropped_total{SERIES}[$__rate_interval]))
    dead-lettered: sum(rate(thalweg_records_dead_lettered_total{SERIES}[$__rate_interval]))
- title: Commits, aborts and rebalances
  unit: cps
  queries:
    commits: sum(rate(thalweg_commits_total{SERIES}[$__rate_interval]))
    aborts: sum(rate(thalweg_aborts_total{SERIES}[$__rate_interval]))
    rebalances: max(rate(thalweg_rebalances_total{SERIES}[$__rate_interval]))
- title: Slots
  unit: short
  queries:
    "{{pod}}": sum by (pod) (thalweg_slots{SERIES})
- title: Records left to restore
  unit: short
  queries:
    "{{pod}}": sum by (pod) (thalweg_restore_remaining_records{SERIES})
- title: Standbys
  unit: short
  queries:
    "warm on {{pod}}": sum by (pod) (thalweg_standbys_warm{SERIES})
    missing: sum(thalweg_standbys_missing{SERIES})
- title: Staleness of standbys
  unit: s
  queries:
    "{{pod}}": max by (pod) (thalweg_standby_staleness_seconds{SERIES})
- title: Slots moved
  unit: short
  queries:
    handed over: sum(increase(thalweg_hand_overs_total{SERIES}[$__rate_interval]))
    taken from a lost worker: sum(increase(thalweg_takeovers_total{SERIES}[$__rate_interval]))
- title: Rows left to deliver
  unit: short
  queries:
    "{{step}}": sum by (step) (thalweg_delivery_lag_records{SERIES})
- title: Stuck, or without Kafka
  unit: s
  queries:
    "stuck {{pod}}": max by (pod) (thalweg_stuck_seconds{SERIES})
    "no broker {{pod}}": max by (pod) (thalweg_brokers_unreachable_seconds{SERIES})
- title: Age of the workers' own figures
  unit: s
  queries:
    "{{pod}}": max by (pod) (thalweg_report_age_seconds{SERIES})
- title: State on disk
  unit: bytes
  queries:
    "{{pod}}": sum by (pod) (thalweg_state_bytes{SERIES})
- title: Memory
  unit: bytes
  queries:
    "{{pod}}": sum by (pod) (thalweg_resident_memory_bytes{SERIES})
    budget: max(sum by (pod) (thalweg_memory_budget_bytes{SERIES}))
