# Prometheus alert rules for Seawall. docs/operations.md says what to do about each.
groups:
  - name: seawall
    rules:
      - alert: SeawallDown
        expr: up{job="seawall"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} doesn't answer"

      - alert: SeawallReadsFailing
        expr: |
          sum without (outcome) (rate(seawall_reads_total{outcome=~"error|default"}[5m]))
            / sum without (outcome) (rate(seawall_reads_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reads of {{ $labels.route }} get an error or the default"

      - alert: SeawallBreakerOpen
        expr: avg_over_time(seawall_origin_breaker_open[1m]) > 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Origin {{ $labels.origin }} is failing"

      - alert: SeawallStoreDown
        expr: seawall_store_nodes - seawall_store_nodes_up > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can't reach {{ $value }} of the store's nodes"

      - alert: SeawallInvalidationsPending
        expr: seawall_pending_invalidations > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} invalidations on {{ $labels.instance }} haven't reached the store"

      - alert: SeawallSheddingLoads
        expr: rate(seawall_shed_loads_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} misses more than its origin can serve"

      - alert: SeawallLoadsFailing
        expr: rate(seawall_failed_loads_total[5m]) / rate(seawall_loads_total[5m]) > 0.05
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads of {{ $labels.route }} fail"

      # A kind's series begins with its first alert, which `increase` alone would miss.
      - alert: SeawallLoadsTimeOut
        expr: |
          increase(seawall_alerts_total{kind="loads_time_out"}[15m]) > 0
            or (seawall_alerts_total{kind="loads_time_out"} unless seawall_alerts_total{kind="loads_time_out"} offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "Loads on {{ $labels.instance }} outlast their timeout, and are never cached"

      - alert: SeawallTooManyDependencies
        expr: |
          increase(seawall_alerts_total{kind="too_many_dependencies"}[15m]) > 0
            or (seawall_alerts_total{kind="too_many_dependencies"} unless seawall_alerts_total{kind="too_many_dependencies"} offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "A value on {{ $labels.instance }} has too many dependencies to be cached"

      - alert: SeawallStoreRolledBack
        expr: |
          increase(seawall_alerts_total{kind="store_rolled_back"}[15m]) > 0
            or (seawall_alerts_total{kind="store_rolled_back"} unless seawall_alerts_total{kind="store_rolled_back"} offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "A node of the store went back in time, and its loaded values were invalidated"

      - alert: SeawallUnsupportedCommands
        expr: |
          increase(seawall_alerts_total{kind="unsupported_command"}[15m]) > 0
            or (seawall_alerts_total{kind="unsupported_command"} unless seawall_alerts_total{kind="unsupported_command"} offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "Clients of {{ $labels.instance }} send commands that Seawall doesn't offer"

      - alert: SeawallRefreshesFailing
        expr: rate(seawall_failed_refreshes_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Refreshes of route {{ $labels.route }} keep failing"

      - alert: SeawallFilterMissedRow
        expr: increase(seawall_filter_misses_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A row of route {{ $labels.route }} was inserted without an invalidation"

      - alert: SeawallFollowingStalled
        expr: seawall_follow_stalled == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The changes to origin {{ $labels.origin }} aren't being followed"

      - alert: SeawallFollowingGaps
        expr: sum without (instance) (increase(seawall_follow_gaps_total[15m])) > 2
        labels: { severity: warning }
        annotations:
          summary: "Following origin {{ $labels.origin }} keeps starting again, and clearing its routes"

      - alert: SeawallNearConnectionLimit
        expr: seawall_connections / seawall_connections_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its connections"

      - alert: SeawallEvictingClients
        expr: increase(seawall_evicted_connections_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} closed clients that stalled while its memory was short"

      - alert: SeawallDroppingLogLines
        expr: increase(seawall_dropped_log_lines_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The log of {{ $labels.instance }} isn't being read"

      - alert: SeawallReloadFailed
        expr: seawall_reload_failed == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its config file, and serves the old routes"
