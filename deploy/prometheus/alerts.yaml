# Alerts on the dashboard's /metrics. List this file under `rule_files`, and scrape as the job
# "jobqueue". The thresholds are starting points: set them by what your users would notice.
groups:
  - name: jobqueue
    rules:
      - alert: JobqueueMetricsMissing
        expr: up{job="jobqueue"} == 0 or absent(up{job="jobqueue"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Redis or the dashboard is down, so no other alert can fire.

      - alert: JobqueuePartitionsMissing
        expr: jobqueue_partitions_missing > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions cannot be reached. Check the Cluster's nodes."

      - alert: JobqueueNoWorkers
        expr: jobqueue_workers == 0 and on (job, instance) jobqueue_due_work > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Work is due, and no worker is running.

      - alert: JobqueueLongWait
        expr: jobqueue_oldest_wait_seconds > 300 unless jobqueue_paused == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A job in {{ $labels.queue }} has waited {{ $value | humanizeDuration }}."

      - alert: JobqueueLeftPaused
        expr: jobqueue_oldest_wait_seconds > 3600 and jobqueue_paused == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} is paused, and jobs have waited there for over an hour."

      - alert: JobqueueStalled
        expr: jobqueue_stalled{kind!="queue"} > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} is held up. `jobqueue doctor` names it."

      - alert: JobqueueJobsFailing
        expr: increase(jobqueue_outcomes_total{outcome="failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs in {{ $labels.queue }} have failed for good. `jobqueue failed` lists them."

      - alert: JobqueueKeysBlocked
        expr: jobqueue_blocked_keys > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ordering keys are blocked in {{ $labels.queue }}."

      - alert: JobqueueBreakerOpen
        expr: jobqueue_breaker_state{state="open"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The circuit breaker {{ $labels.name }} has been open for 10 minutes."

      - alert: JobqueueScheduleSkipping
        expr: increase(jobqueue_schedule_skipped_ticks_total[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The schedule {{ $labels.schedule }} keeps skipping ticks."

      - alert: JobqueueOutboxBacklog
        expr: jobqueue_outbox_oldest_wait_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Committed jobs are not reaching Redis. Check the workers' logs.
