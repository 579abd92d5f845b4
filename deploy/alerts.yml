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
