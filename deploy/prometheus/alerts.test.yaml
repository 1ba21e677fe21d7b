# For `promtool test rules`. Each alert is quiet at first, and then fires.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="jobqueue"}', values: 1x9 0x30}
    alert_rule_test:
      - {alertname: JobqueueMetricsMissing, eval_time: 9m}
      - alertname: JobqueueMetricsMissing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: jobqueue}
            exp_annotations: {summary: "Redis or the dashboard is down, so no other alert can fire."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_partitions_missing', values: 0x9 2x30}
    alert_rule_test:
      - {alertname: JobqueuePartitionsMissing, eval_time: 11m}
      - alertname: JobqueuePartitionsMissing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "2 partitions cannot be reached. Check the Cluster's nodes."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_workers', values: 0x40}
      - {series: 'jobqueue_due_work{kind="ready",queue="mail"}', values: 0x9 3x30}
    alert_rule_test:
      - {alertname: JobqueueNoWorkers, eval_time: 9m}
      - alertname: JobqueueNoWorkers
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Work is due, and no worker is running."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_oldest_wait_seconds{queue="mail"}', values: 0+60x40}
      - {series: 'jobqueue_paused{queue="mail"}', values: 0x40}
      - {series: 'jobqueue_oldest_wait_seconds{queue="paused"}', values: 0+60x40}
      - {series: 'jobqueue_paused{queue="paused"}', values: 1x40}
    alert_rule_test:
      - {alertname: JobqueueLongWait, eval_time: 5m}
      - alertname: JobqueueLongWait
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, queue: mail}
            exp_annotations: {summary: "A job in mail has waited 10m 0s."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_oldest_wait_seconds{queue="mail"}', values: 0+60x70}
      - {series: 'jobqueue_paused{queue="mail"}', values: 1x70}
    alert_rule_test:
      - {alertname: JobqueueLeftPaused, eval_time: 59m}
      - alertname: JobqueueLeftPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, queue: mail}
            exp_annotations: {summary: "mail is paused, and jobs have waited there for over an hour."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_stalled{kind="key"}', values: 0x9 1x30}
      - {series: 'jobqueue_stalled{kind="queue"}', values: 1x40}
    alert_rule_test:
      - {alertname: JobqueueStalled, eval_time: 9m}
      - alertname: JobqueueStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, kind: key}
            exp_annotations: {summary: "A key is held up. `jobqueue doctor` names it."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_outcomes_total{queue="mail",outcome="failed"}', values: 4x9 5x30}
      - {series: 'jobqueue_outcomes_total{queue="mail",outcome="retried"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: JobqueueJobsFailing, eval_time: 9m}
      - alertname: JobqueueJobsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, queue: mail, outcome: failed}
            exp_annotations: {summary: "Jobs in mail have failed for good. `jobqueue failed` lists them."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_blocked_keys{queue="mail"}', values: 2x40}
    alert_rule_test:
      - {alertname: JobqueueKeysBlocked, eval_time: 14m}
      - alertname: JobqueueKeysBlocked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, queue: mail}
            exp_annotations: {summary: "2 ordering keys are blocked in mail."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_breaker_state{name="smtp",state="open"}', values: 1x40}
    alert_rule_test:
      - {alertname: JobqueueBreakerOpen, eval_time: 9m}
      - alertname: JobqueueBreakerOpen
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, name: smtp, state: open}
            exp_annotations: {summary: "The circuit breaker smtp has been open for 10 minutes."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_schedule_skipped_ticks_total{schedule="sync"}', values: 0x9 1x9 2+1x20}
    alert_rule_test:
      - {alertname: JobqueueScheduleSkipping, eval_time: 19m}
      - alertname: JobqueueScheduleSkipping
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: sync}
            exp_annotations: {summary: "The schedule sync keeps skipping ticks."}

  - interval: 1m
    input_series:
      - {series: 'jobqueue_outbox_oldest_wait_seconds', values: 0x9 90x30}
    alert_rule_test:
      - {alertname: JobqueueOutboxBacklog, eval_time: 9m}
      - alertname: JobqueueOutboxBacklog
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Committed jobs are not reaching Redis. Check the workers' logs."}
