# For Prometheus's rule_files, or as the spec of a PrometheusRule.
groups:
  - name: gatekeeper
    rules:
      - alert: GatekeeperDown
        # Whatever answered as a gate in the last day, under any job name.
        expr: up == 0 and on (job, instance) max_over_time(gatekeeper_workers[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # These two need no traffic, which a balancer withholds from a gate that is not ready.
      - alert: GatekeeperNotReady
        expr: gatekeeper_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."

      # This one also outlasts gates that cannot start, and targets that have vanished.
      - alert: GatekeeperNothingServed
        expr: absent(gatekeeper_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gate is ready.

      - alert: GatekeeperRestarting
        expr: increase(gatekeeper_restarts_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A process of {{ $labels.instance }} died or hung, and was replaced.

      - alert: GatekeeperMessagesDropped
        expr: increase(gatekeeper_messages_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Nobody reads the standard error of {{ $labels.instance }}.

      - alert: GatekeeperAuditLogUnwritable
        expr: gatekeeper_audit_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses all traffic, as it cannot write its audit log."

      # A reason's series starts with its first event, which increase() alone would miss.
      - alert: GatekeeperCannotServe
        expr: |
          sum by (job, instance, reason) (
            increase(gatekeeper_decisions_total{reason=~"store_unavailable|secret_unavailable|internal_error|too_many_connections|overloaded"}[5m]) > 0
            or (
              gatekeeper_decisions_total{reason=~"store_unavailable|secret_unavailable|internal_error|too_many_connections|overloaded"}
              unless gatekeeper_decisions_total offset 5m
            )
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses requests with {{ $labels.reason }}."

      - alert: GatekeeperCredentialMisuse
        expr: increase(gatekeeper_flagged_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A sandbox tried to misuse a credential. See `gatekeeper log --flagged`.

      - alert: GatekeeperSecretEchoed
        expr: increase(gatekeeper_scrubbed_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A response held a secret, and was scrubbed. Narrow the rule that allows it.

      - alert: GatekeeperPolicyNotReloaded
        expr: gatekeeper_policy_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps an older policy, as the new one does not load."

      # For replicas of one gateway. Leave it out for a job of sidecars with different policies.
      - alert: GatekeeperPoliciesDiffer
        expr: count by (job) (count by (job, digest) (gatekeeper_policy_workers)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gates of {{ $labels.job }} enforce different policies.

      - alert: GatekeeperManyFailures
        expr: |
          sum by (job) (rate(gatekeeper_decisions_total{verdict="error", reason!~"client_closed|idle_timeout|shutdown"}[5m]))
            > 0.1 * sum by (job) (rate(gatekeeper_decisions_total{verdict!="deny", protocol!="dns"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the traffic that {{ $labels.job }} allows then fails.

      - alert: GatekeeperRefusalFlood
        expr: rate(gatekeeper_audit_summed_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A sandbox is refused so often that its events are summed up.

      - alert: GatekeeperCaExpiring
        expr: gatekeeper_ca_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The CA expires within 30 days. Rotate it with `gatekeeper ca`.
