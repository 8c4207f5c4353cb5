groups:
  - name: symtrail
    rules:
      - alert: SymtrailDown
        expr: up{job="symtrail"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The server can't be scraped.
      - alert: SymtrailNotReady
        expr: symtrail_ready == 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: The server is still recovering or draining.
      - alert: SymtrailDetectorUnavailable
        expr: symtrail_unavailable_detectors > 0 and symtrail_ready == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A stored detector can't be loaded. The log names it and the cause.
      - alert: SymtrailCallsFailing
        expr: increase(symtrail_refusals_total{reason=~"storage|internal"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: Calls fail through the server's own fault. See the log.
      - alert: SymtrailLimitReached
        expr: rate(symtrail_refusals_total{reason=~"limit|busy"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Calls keep being refused at a limit. The log names it.
      - alert: SymtrailDiskLow
        expr: symtrail_disk_free_bytes < 2^30 or predict_linear(symtrail_disk_free_bytes[30m], 4 * 3600) < 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The data folder's disk is nearly full, or will be within four hours.
      - alert: SymtrailMemoryHigh
        expr: symtrail_memory_bytes > 0.9 * symtrail_memory_limit_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Counts are near --max-memory, where ingest is refused.
      - alert: SymtrailLogNearLimit
        expr: symtrail_detector_log_bytes > ignoring (detector) group_left 0.9 * symtrail_log_limit_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A detector's log is near --max-log-size, where its ingest is refused.
      - alert: SymtrailRefreshStalled
        expr: symtrail_detector_refresh_age_seconds > 600 and symtrail_detector_refresh_due == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A detector's pairs and group are not following its new steps.
      - alert: SymtrailKeysFull
        expr: rate(symtrail_detector_untracked_steps_total[5m]) > 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: A detector is at max_keys, so new keys get no pairs.
      - alert: SymtrailGroupRetracted
        expr: increase(symtrail_detector_retractions_total[15m]) > 0
        labels: { severity: info }
        annotations:
          summary: A detector withdrew a group that it had served.
