# For `promtool test rules`.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a sound fleet raises nothing
    interval: 1m
    input_series:
      - {series: 'berth_machines{phase="Ready", reason="NodeReady"}', values: 300x90}
      - {series: 'berth_machines{phase="Failed", reason="KeyRevoked"}', values: 100x90}
      - {series: 'berth_rollout_state{configuration="shops", state="Progressing"}', values: 1x90}
      - {series: 'berth_repairs{reason="InProgress"}', values: 1x90}
      - {series: 'berth_enrolment_requests_total{step="grant", reason="Unavailable"}', values: 4x90}
      - {series: berth_earliest_token_expiry_timestamp_seconds, values: 50000x90}
      - {series: 'berth_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 9000000x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 90m, exp_samples: []}
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'berth_machines{phase="Ready", reason="NodeReady"}', values: 200x90}
      - {series: 'berth_machines{phase="Failed", reason="HostSilent"}', values: 100x90}
      - {series: 'berth_machine_problems{condition="AgentSilent"}', values: 100x90}
      - {series: 'berth_rollout_state{configuration="shops", state="Halted"}', values: 1x90}
      - {series: 'berth_repairs{reason="TooManyUnhealthy"}', values: 100x90}
      - {series: 'berth_enrolment_requests_total{step="grant", reason="Unavailable"}', values: 0+1x90}
      - {series: berth_earliest_token_expiry_timestamp_seconds, values: 20000x90}
      - {series: 'berth_certificate_expiry_timestamp_seconds{certificate="own"}', values: 90000x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="BerthMachinesFailed"}', value: 1}
          - {labels: '{alertname="BerthManyMachinesFailed"}', value: 1}
          - {labels: '{alertname="BerthMachineProblems"}', value: 1}
          - {labels: '{alertname="BerthRolloutHalted"}', value: 1}
          - {labels: '{alertname="BerthRepairNeedsAPerson"}', value: 1}
          - {labels: '{alertname="BerthEnrolmentFails"}', value: 1}
          - {labels: '{alertname="BerthAgentTokenRunsOut"}', value: 1}
          - {labels: '{alertname="BerthCertificateRunsOut"}', value: 1}
  - name: without a leader
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="BerthHasNoLeader"}', value: 1}]
