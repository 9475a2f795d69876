# The alert rules. SERIES stands for the matchers of one release, and VOLUME for the size of its volumes in bytes.
- alert: ThalwegDown
  expr: absent(thalweg_ready{SERIES})
  for: 5m
  severity: critical
  summary: No worker is being scraped.
- alert: ThalwegStalled
  expr: |
    sum by (namespace, pod, worker) (thalweg_lag_records{SERIES}) > 0
    and sum by (namespace, pod, worker) (increase(thalweg_commits_total{SERIES}[5m])) == 0
    and sum by (namespace, pod, worker) (thalweg_slots_restoring{SERIES}) == 0
  for: 5m
  severity: critical
  summary: "{{ $labels.pod }} has records waiting and commits nothing."
# It looks back, since the liveness probe restarts a Pod that hangs before a longer wait would end.
- alert: ThalwegStuck
  expr: max by (namespace, pod) (max_over_time(thalweg_stuck_seconds{SERIES}[5m])) > 30
  for: 1m
  severity: warning
  summary: "A worker of {{ $labels.pod }} has been stuck for over 30 s. /status and its log say where."
- alert: ThalwegWaiting
  expr: |
    max by (namespace, pod) (thalweg_troubles{SERIES}) > 0
    or max by (namespace, pod) (thalweg_brokers_unreachable_seconds{SERIES}) > 0
  for: 5m
  severity: critical
  summary: "{{ $labels.pod }} is waiting for the brokers, the schema registry or a destination."
# A worker that hangs still reports the partitions that it has lost, so the lowest lag of each is the true one.
- alert: ThalwegFallingBehind
  expr: |
    sum by (namespace, topic) (min by (namespace, topic, partition) (thalweg_lag_records{SERIES})) > 1000
    and sum by (namespace, topic) (deriv(thalweg_lag_records{SERIES}[10m])) > 0
  for: 15m
  severity: warning
  summary: "The lag on {{ $labels.topic }} keeps growing."
- alert: ThalwegBackpressure
  expr: max by (namespace, pod) (avg_over_time(thalweg_backpressure_ratio{SERIES}[5m])) > 0.5
  for: 15m
  severity: warning
  summary: "Kafka holds {{ $labels.pod }} up for most of its time."
- alert: ThalwegRebalanceLoop
  expr: max by (namespace) (increase(thalweg_rebalances_total{SERIES}[5m])) > 3
  for: 15m
  severity: warning
  summary: Partitions keep moving between workers.
- alert: ThalwegAborting
  expr: sum by (namespace, pod) (increase(thalweg_aborts_total{SERIES}[5m])) > 3
  for: 10m
  severity: warning
  summary: "{{ $labels.pod }} keeps aborting transactions."
- alert: ThalwegWorkerRestarting
  expr: sum by (namespace, pod) (increase(thalweg_worker_restarts_total{SERIES}[15m])) > 2
  for: 1m
  severity: warning
  summary: "Worker processes of {{ $labels.pod }} keep dying."
- alert: ThalwegRestoreStuck
  expr: |
    sum by (namespace, pod) (thalweg_slots_restoring{SERIES}) > 0
    and sum by (namespace, pod) (increase(thalweg_restored_records_total{SERIES}[5m])) == 0
    unless max by (namespace, pod) (thalweg_brokers_unreachable_seconds{SERIES}) > 0
  for: 5m
  severity: critical
  summary: "{{ $labels.pod }} is restoring and makes no progress."
- alert: ThalwegStandbysMissing
  expr: sum by (namespace) (thalweg_standbys_missing{SERIES}) > 0
  for: 30m
  severity: warning
  summary: Some slots lack a warm standby, and would need a restore if their Pod were lost.
- alert: ThalwegWatermarkStalled
  expr: |
    min by (namespace, step) (changes(thalweg_watermark_seconds{SERIES}[10m])) == 0
    and sum by (namespace, step) (rate(thalweg_step_records_in_total{SERIES}[10m])) > 0
    unless max by (namespace, step) (thalweg_step_waits_for_watermark{SERIES}) == 0
  for: 15m
  severity: warning
  summary: "Records arrive, but time stands still at {{ $labels.step }}. /status names the partition."
- alert: ThalwegLateRecords
  expr: |
    sum by (namespace, step) (rate(thalweg_records_late_total{SERIES}[10m]))
    > 0.01 * sum by (namespace, step) (rate(thalweg_step_records_in_total{SERIES}[10m]))
  for: 15m
  severity: warning
  summary: "Over 1% of the records at {{ $labels.step }} are late."
- alert: ThalwegDeadLetters
  expr: sum by (namespace, step) (increase(thalweg_records_dead_lettered_total{SERIES}[15m])) > 0
  for: 1m
  severity: warning
  summary: "{{ $labels.step }} is sending records to its dead-letter topic."
- alert: ThalwegDiskFilling
  expr: sum by (namespace, pod) (thalweg_state_bytes{SERIES}) > 0.7 * VOLUME
  for: 15m
  severity: warning
  summary: "State fills over 70% of the volume of {{ $labels.pod }}."
- alert: ThalwegMemoryHigh
  expr: |
    sum by (namespace, pod) (thalweg_resident_memory_bytes{SERIES})
    > 0.9 * sum by (namespace, pod) (thalweg_memory_budget_bytes{SERIES})
  for: 15m
  severity: warning
  summary: "{{ $labels.pod }} uses over 90% of its memory."
