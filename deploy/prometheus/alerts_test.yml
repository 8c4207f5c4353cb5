# promtool test rules alerts_test.yml
# For each alert, a case where it fires and a near miss where it doesn't.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="symtrail"}', values: 1 0x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailDown
        exp_alerts:
          - exp_labels: { severity: critical, job: symtrail }
            exp_annotations:
              summary: The server can't be scraped.
  - interval: 1m
    input_series:
      - { series: 'up{job="symtrail"}', values: 1 0 1x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailDown }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_ready', values: 0x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailNotReady
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The server is still recovering or draining.
  - interval: 1m
    input_series:
      - { series: 'symtrail_ready', values: 0x10 1x30 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailNotReady }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_unavailable_detectors', values: 1x40 }
      - { series: 'symtrail_ready', values: 1x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailDetectorUnavailable
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A stored detector can't be loaded. The log names it and the cause.
  - interval: 1m
    input_series:
      - { series: 'symtrail_unavailable_detectors', values: 3x40 }
      - { series: 'symtrail_ready', values: 0x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailDetectorUnavailable }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_refusals_total{reason="storage"}', values: 0x20 1x20 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailCallsFailing
        exp_alerts:
          - exp_labels: { severity: critical, reason: storage }
            exp_annotations:
              summary: Calls fail through the server's own fault. See the log.
  - interval: 1m
    input_series:
      - { series: 'symtrail_refusals_total{reason="invalid"}', values: 0+9x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailCallsFailing }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_refusals_total{reason="busy"}', values: 0+5x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailLimitReached
        exp_alerts:
          - exp_labels: { severity: warning, reason: busy }
            exp_annotations:
              summary: Calls keep being refused at a limit. The log names it.
  - interval: 1m
    input_series:
      - { series: 'symtrail_refusals_total{reason="limit"}', values: 0x25 1x15 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailLimitReached }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_disk_free_bytes', values: 50000000000-1000000000x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailDiskLow
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The data folder's disk is nearly full, or will be within four hours.
  - interval: 1m
    input_series:
      - { series: 'symtrail_disk_free_bytes', values: 50000000000-1000000x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailDiskLow }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_memory_bytes', values: 95x40 }
      - { series: 'symtrail_memory_limit_bytes', values: 100x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailMemoryHigh
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Counts are near --max-memory, where ingest is refused.
  - interval: 1m
    input_series:
      - { series: 'symtrail_memory_bytes', values: 85x40 }
      - { series: 'symtrail_memory_limit_bytes', values: 100x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailMemoryHigh }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_detector_log_bytes{detector="grid"}', values: 95x40 }
      - { series: 'symtrail_log_limit_bytes', values: 100x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailLogNearLimit
        exp_alerts:
          - exp_labels: { severity: warning, detector: grid }
            exp_annotations:
              summary: A detector's log is near --max-log-size, where its ingest is refused.
  - interval: 1m
    input_series:
      - { series: 'symtrail_detector_log_bytes{detector="grid"}', values: 85x40 }
      - { series: 'symtrail_log_limit_bytes', values: 100x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailLogNearLimit }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_detector_refresh_age_seconds{detector="grid"}', values: 0+60x40 }
      - { series: 'symtrail_detector_refresh_due{detector="grid"}', values: 1x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailRefreshStalled
        exp_alerts:
          - exp_labels: { severity: warning, detector: grid }
            exp_annotations:
              summary: A detector's pairs and group are not following its new steps.
  - interval: 1m
    input_series:
      - { series: 'symtrail_detector_refresh_age_seconds{detector="grid"}', values: 0+60x40 }
      - { series: 'symtrail_detector_refresh_due{detector="grid"}', values: 0x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailRefreshStalled }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_detector_untracked_steps_total{detector="grid"}', values: 0+100x40 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailKeysFull
        exp_alerts:
          - exp_labels: { severity: info, detector: grid }
            exp_annotations:
              summary: A detector is at max_keys, so new keys get no pairs.
  - interval: 1m
    input_series:
      - { series: 'symtrail_detector_untracked_steps_total{detector="grid"}', values: 100x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailKeysFull }]
  - interval: 1m
    input_series:
      - { series: 'symtrail_detector_retractions_total{detector="grid"}', values: 0x20 1x20 }
    alert_rule_test:
      - eval_time: 30m
        alertname: SymtrailGroupRetracted
        exp_alerts:
          - exp_labels: { severity: info, detector: grid }
            exp_annotations:
              summary: A detector withdrew a group that it had served.
  - interval: 1m
    input_series:
      - { series: 'symtrail_detector_retractions_total{detector="grid"}', values: 1x40 }
    alert_rule_test: [{ eval_time: 30m, alertname: SymtrailGroupRetracted }]
