# Rules for Prometheus. They need only the controller's metrics; see docs/monitoring.md.
groups:
  - name: berth
    rules:
      - alert: BerthHasNoLeader
        expr: absent(berth_machines)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No berth-controller leads, or none is scraped.
          description: Nodes run on, but no host joins or renews its token. See `kubectl -n berth-system get pods`.
      - alert: BerthMachinesFailed
        expr: sum by (reason) (berth_machines{phase="Failed", reason!~"KeyRevoked|PoweredOff"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Machines have failed with {{ $labels.reason }}."
          description: See `kubectl berth status`.
      - alert: BerthManyMachinesFailed
        expr: sum(berth_machines{phase="Failed", reason!~"KeyRevoked|PoweredOff"}) > clamp_min(0.2 * sum(berth_machines{phase!="Pending"}), 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: More than a fifth of the Machines have failed.
          description: The cause is likely one that they share. See `kubectl berth status`.
      - alert: BerthMachineProblems
        expr: sum by (condition) (berth_machine_problems) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The condition {{ $labels.condition }} shows a problem on {{ $value }} Machines."
          description: See `kubectl berth status`.
      - alert: BerthRolloutHalted
        expr: max by (configuration) (berth_rollout_state{state="Halted"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.configuration }} is halted."
          description: "See `kubectl berth rollout status {{ $labels.configuration }}`."
      - alert: BerthRepairNeedsAPerson
        expr: sum by (reason) (berth_repairs{reason=~"Exhausted|OutOfReach|TooManyUnhealthy"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Repair has stopped for {{ $value }} Machines: {{ $labels.reason }}."
          description: See `kubectl berth status`.
      - alert: BerthEnrolmentFails
        expr: sum(rate(berth_enrolment_requests_total{reason="Unavailable"}[10m])) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: The controller cannot finish enrolments or renewals.
          description: Its log has the cause.
      # A token lasts 24 hours, and is renewed after about 8.
      - alert: BerthAgentTokenRunsOut
        expr: min(berth_earliest_token_expiry_timestamp_seconds) - time() < 8 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: An agent's token runs out within eight hours.
          description: That agent does not reach the controller. See `kubectl berth status`.
      - alert: BerthCertificateRunsOut
        expr: min by (certificate) (berth_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The controller's certificate ({{ $labels.certificate }}) runs out within two weeks."
          description: Renew your own, or run `kubectl berth ca rotate`.
