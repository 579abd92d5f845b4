# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy server raises nothing
    interval: 30s
    input_series:
      - { series: 'seawall_loads_total{route="product"}', values: 0+100x20 }
      - { series: 'seawall_failed_loads_total{route="product"}', values: 0+1x20 }
      - { series: 'up{job="seawall"}', values: 1+0x20 }
      - { series: 'seawall_reads_total{route="product",outcome="local_hit"}', values: 0+1000x20 }
      - { series: 'seawall_reads_total{route="product",outcome="error"}', values: 0+1x20 }
      - { series: 'seawall_origin_breaker_open{origin="shop"}', values: 0+0x20 }
      - { series: seawall_store_nodes, values: 3+0x20 }
      - { series: seawall_store_nodes_up, values: 3+0x20 }
      - { series: seawall_pending_invalidations, values: 0+0x20 }
      - { series: 'seawall_shed_loads_total{route="product"}', values: 7+0x20 }
      - { series: 'seawall_failed_refreshes_total{route="product"}', values: 7+0x20 }
      - { series: 'seawall_filter_misses_total{route="product"}', values: 7+0x20 }
      - { series: 'seawall_follow_stalled{origin="shop"}', values: 0+0x20 }
      - { series: 'seawall_follow_gaps_total{origin="shop"}', values: 0+0x10 1+0x10 }
      - { series: seawall_connections, values: 500+0x20 }
      - { series: seawall_connections_limit, values: 10000+0x20 }
      - { series: seawall_evicted_connections_total, values: 7+0x20 }
      - { series: seawall_dropped_log_lines_total, values: 7+0x20 }
      - { series: seawall_reload_failed, values: 0+0x20 }
    promql_expr_test:
      - { expr: count(ALERTS), eval_time: 10m, exp_samples: [] }

  - name: each trouble raises its alert
    interval: 30s
    input_series:
      - { series: 'seawall_loads_total{route="product"}', values: 0+100x20 }
      - { series: 'seawall_failed_loads_total{route="product"}', values: 0+50x20 }
      - { series: 'seawall_alerts_total{kind="loads_time_out"}', values: 1+0x20 }
      - { series: 'seawall_alerts_total{kind="too_many_dependencies"}', values: 1+0x20 }
      - { series: 'seawall_alerts_total{kind="store_rolled_back"}', values: 1+0x20 }
      - { series: 'seawall_alerts_total{kind="unsupported_command"}', values: 1+0x20 }
      - { series: 'up{job="seawall"}', values: 0+0x20 }
      - { series: 'seawall_reads_total{route="product",outcome="local_hit"}', values: 0+1000x20 }
      - { series: 'seawall_reads_total{route="product",outcome="error"}', values: 0+50x20 }
      - { series: 'seawall_origin_breaker_open{origin="shop"}', values: 1+0x20 }
      - { series: seawall_store_nodes, values: 3+0x20 }
      - { series: seawall_store_nodes_up, values: 2+0x20 }
      - { series: seawall_pending_invalidations, values: 4+0x20 }
      - { series: 'seawall_shed_loads_total{route="product"}', values: 0+1x20 }
      - { series: 'seawall_failed_refreshes_total{route="product"}', values: 0+1x20 }
      - { series: 'seawall_filter_misses_total{route="product"}', values: 0+1x20 }
      - { series: 'seawall_follow_stalled{origin="shop"}', values: 1+0x20 }
      - { series: 'seawall_follow_gaps_total{origin="shop"}', values: 0+1x20 }
      - { series: seawall_connections, values: 9500+0x20 }
      - { series: seawall_connections_limit, values: 10000+0x20 }
      - { series: seawall_evicted_connections_total, values: 0+1x20 }
      - { series: seawall_dropped_log_lines_total, values: 0+1x20 }
      - { series: seawall_reload_failed, values: 1+0x20 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: "{}", value: 19 }]
