# For `promtool test rules`. In each case one series calls for the alert, and any other must not.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 4m
tests:
  - interval: 1m
    input_series:
      - {series: 'bke_leader', values: 1x19 0x20}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeOperatorHasNoLeader", alertstate="firing"}) or vector(0)
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeOperatorHasNoLeader", alertstate="firing"})
        eval_time: 32m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_nodes{state="PatchFailed"}', values: 1x20}
      - {series: 'bke_nodes{state="Ready"}', values: 3x20}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeNodesFailed", alertstate="firing"}) or vector(0)
        eval_time: 8m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeNodesFailed", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_nodes{state="NotReady"}', values: 1x20}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeNodesNotReady", alertstate="firing"}) or vector(0)
        eval_time: 12m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeNodesNotReady", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_node_state{node="a",state="Patching"}', values: 1x70}
      - {series: 'bke_node_state{node="b",state="Maintenance"}', values: 1x70}
      # A8: a long rollout that is well has one worker after another at work.
      - {series: 'bke_nodes{state="Upgrading"}', values: 1x70}
      - {series: 'bke_node_state{node="c",state="Upgrading"}', values: 1x35 stale}
      - {series: 'bke_node_state{node="d",state="Upgrading"}', values: _x35 1x35}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeNodesStuck", alertstate="firing"}) or vector(0)
        eval_time: 56m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeNodesStuck", alertstate="firing"})
        eval_time: 64m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_node_fenced{node="a"}', values: 1x30}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeNodeFenced", alertstate="firing"}) or vector(0)
        eval_time: 16m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeNodeFenced", alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_node_power_control{node="a"}', values: 0x130}
      - {series: 'bke_node_power_control{node="b"}', values: 1x130}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkePowerControlLost", alertstate="firing"}) or vector(0)
        eval_time: 116m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkePowerControlLost", alertstate="firing"})
        eval_time: 124m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_rollout_waiting{reason="WaitingForGate"}', values: 1x70}
      - {series: 'bke_rollout_waiting{reason="WaitingForWindow"}', values: 1x70}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeRolloutHeld", alertstate="firing"}) or vector(0)
        eval_time: 56m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeRolloutHeld", alertstate="firing"})
        eval_time: 64m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 4m
    input_series:
      - {series: 'bke_node_security_patches_waiting{cluster="a"}', values: 2x2600}
      - {series: 'bke_node_security_patches_waiting{cluster="b"}', values: 0x2600}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeSecurityPatchesWaiting", alertstate="firing"}) or vector(0)
        eval_time: 6d
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeSecurityPatchesWaiting", alertstate="firing"})
        eval_time: 7d1h
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_failures_total{reason="HostKeyMismatch"}', values: _x10 1x10}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeHostKeyChanged", alertstate="firing"}) or vector(0)
        eval_time: 8m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeHostKeyChanged", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_admission_duration_seconds_bucket{le="1"}', values: 0x30}
      - {series: 'bke_admission_duration_seconds_bucket{le="5"}', values: 0+10x30}
      - {series: 'bke_admission_duration_seconds_bucket{le="+Inf"}', values: 0+10x30}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeAdmissionSlow", alertstate="firing"}) or vector(0)
        eval_time: 8m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeAdmissionSlow", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_queue_depth{queue="a"}', values: 200x30}
      - {series: 'bke_queue_depth{queue="b"}', values: 5x30}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeQueueBacklog", alertstate="firing"}) or vector(0)
        eval_time: 12m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeQueueBacklog", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_cluster_connected{cluster="lost"}', values: 0x20}
      - {series: 'bke_cluster_connected{cluster="back"}', values: 0x5 1x15}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeClusterLost", alertstate="firing"}) or vector(0)
        eval_time: 8m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeClusterLost", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 1m
    input_series:
      - {series: 'bke_cluster_token_expiry_timestamp_seconds{cluster="stale"}', values: 3600x60}
      - {series: 'bke_cluster_token_lifetime_seconds{cluster="stale"}', values: 3600x60}
      - {series: 'bke_cluster_token_expiry_timestamp_seconds{cluster="renewed"}', values: 3600x30 5400x30}
      - {series: 'bke_cluster_token_lifetime_seconds{cluster="renewed"}', values: 3600x60}
      # Another's token for a year, with 30 days left.
      - {series: 'bke_cluster_token_expiry_timestamp_seconds{cluster="long"}', values: 2592000x60}
      - {series: 'bke_cluster_token_lifetime_seconds{cluster="long"}', values: 31536000x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="BkeClusterTokenExpiring", alertstate="firing"}) or vector(0)
        eval_time: 44m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count(ALERTS{alertname="BkeClusterTokenExpiring", alertstate="firing"})
        eval_time: 56m
        exp_samples: [{labels: "{}", value: 1}]
