# promtool test rules alerts.test.yaml
# Each alert is checked once while it must be quiet, and once while it must fire.
rule_files: [alerts.yaml]

tests:
  - name: a gate stops answering, and another program does too
    interval: 1m
    input_series:
      - series: up{job="gate", instance="a"}
        values: 1 1 0x9
      - series: gatekeeper_workers{job="gate", instance="a"}
        values: 1 1 stale
      - series: up{job="other", instance="a"}
        values: 0x11
    alert_rule_test:
      - {alertname: GatekeeperDown, eval_time: 3m}
      - alertname: GatekeeperDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: critical}
            exp_annotations:
              summary: a does not answer.

  - name: the store is down behind a balancer, so no request arrives, and then the gate vanishes
    interval: 1m
    input_series:
      - series: gatekeeper_ready{job="gate", instance="a"}
        values: 1 1 0x120 stale
    alert_rule_test:
      - {alertname: GatekeeperNotReady, eval_time: 2m}
      - {alertname: GatekeeperNothingServed, eval_time: 3m}
      - alertname: GatekeeperNotReady
        eval_time: 2h
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: critical}
            exp_annotations:
              summary: a is not ready. Its /readyz says why.
      - alertname: GatekeeperNothingServed
        eval_time: 2h
        exp_alerts: &nothing
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No gate is ready.
      - {alertname: GatekeeperNothingServed, eval_time: 2d, exp_alerts: *nothing}

  - name: a worker is replaced, and messages are dropped
    interval: 1m
    input_series:
      - series: gatekeeper_restarts_total{job="gate", instance="a"}
        values: 0 0 1 1
      - series: gatekeeper_messages_dropped_total{job="gate", instance="a"}
        values: 0 0 7 7
    alert_rule_test:
      - {alertname: GatekeeperRestarting, eval_time: 1m}
      - {alertname: GatekeeperMessagesDropped, eval_time: 1m}
      - alertname: GatekeeperRestarting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: warning}
            exp_annotations:
              summary: A process of a died or hung, and was replaced.
      - alertname: GatekeeperMessagesDropped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: warning}
            exp_annotations:
              summary: Nobody reads the standard error of a.

  - name: the log fails for a moment, then for good
    interval: 1m
    input_series:
      - series: gatekeeper_audit_healthy{job="gate", instance="a"}
        values: 1 0 1 0 0 0
    alert_rule_test:
      - {alertname: GatekeeperAuditLogUnwritable, eval_time: 1m}
      - alertname: GatekeeperAuditLogUnwritable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: critical}
            exp_annotations:
              summary: a refuses all traffic, as it cannot write its audit log.

  - name: the first failure of its kind
    interval: 1m
    input_series:
      - series: gatekeeper_decisions_total{job="gate", instance="a", reason="internal_error"}
        values: _x9 1x20
      - series: gatekeeper_decisions_total{job="gate", instance="a", reason="host_not_allowed"}
        values: 0+9x30
    alert_rule_test:
      - {alertname: GatekeeperCannotServe, eval_time: 20m}
      - alertname: GatekeeperCannotServe
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, reason: internal_error, severity: critical}
            exp_annotations:
              summary: a refuses requests with internal_error.

  - name: a later failure
    interval: 1m
    input_series:
      - series: gatekeeper_decisions_total{job="gate", instance="a", reason="store_unavailable"}
        values: 4x10 5x10
    alert_rule_test:
      - {alertname: GatekeeperCannotServe, eval_time: 9m}
      - alertname: GatekeeperCannotServe
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, reason: store_unavailable, severity: critical}
            exp_annotations:
              summary: a refuses requests with store_unavailable.

  - name: one flagged request
    interval: 1m
    input_series:
      - series: gatekeeper_flagged_total{job="gate", instance="a"}
        values: 0 0 1x10
    alert_rule_test:
      - {alertname: GatekeeperCredentialMisuse, eval_time: 10m}
      - alertname: GatekeeperCredentialMisuse
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: warning}
            exp_annotations:
              summary: A sandbox tried to misuse a credential. See `gatekeeper log --flagged`.

  - name: one scrubbed response
    interval: 1m
    input_series:
      - series: gatekeeper_scrubbed_total{job="gate", instance="a"}
        values: 0 0 1x10
    alert_rule_test:
      - {alertname: GatekeeperSecretEchoed, eval_time: 10m}
      - alertname: GatekeeperSecretEchoed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: warning}
            exp_annotations:
              summary: A response held a secret, and was scrubbed. Narrow the rule that allows it.

  - name: a broken policy stays
    interval: 1m
    input_series:
      - series: gatekeeper_policy_last_reload_successful{job="gate", instance="a"}
        values: 1 0x10
    alert_rule_test:
      - {alertname: GatekeeperPolicyNotReloaded, eval_time: 4m}
      - alertname: GatekeeperPolicyNotReloaded
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: warning}
            exp_annotations:
              summary: a keeps an older policy, as the new one does not load.

  - name: one replica lags past a rollout
    interval: 1m
    input_series:
      - series: gatekeeper_policy_workers{job="gate", instance="a", digest="new"}
        values: 1x15
      - series: gatekeeper_policy_workers{job="gate", instance="b", digest="old"}
        values: 1x15
    alert_rule_test:
      - {alertname: GatekeeperPoliciesDiffer, eval_time: 5m}
      - alertname: GatekeeperPoliciesDiffer
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: gate, severity: warning}
            exp_annotations:
              summary: The gates of gate enforce different policies.

  - name: origins fail, after clients that merely left
    interval: 1m
    input_series:
      - series: gatekeeper_decisions_total{job="gate", instance="a", verdict="allow"}
        values: 0+100x40
      - series: gatekeeper_decisions_total{job="gate", instance="a", verdict="error", reason="client_closed"}
        values: 0+50x40
      - series: gatekeeper_decisions_total{job="gate", instance="a", verdict="error", reason="connect_failed"}
        values: 0x15 0+50x25
    alert_rule_test:
      - {alertname: GatekeeperManyFailures, eval_time: 15m}
      - alertname: GatekeeperManyFailures
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: gate, severity: warning}
            exp_annotations:
              summary: Over a tenth of the traffic that gate allows then fails.

  - name: a burst, then a flood
    interval: 1m
    input_series:
      - series: gatekeeper_audit_summed_total{job="gate", instance="a"}
        values: 0 9x9 9+900x15
    alert_rule_test:
      - {alertname: GatekeeperRefusalFlood, eval_time: 7m}
      - alertname: GatekeeperRefusalFlood
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: warning}
            exp_annotations:
              summary: A sandbox is refused so often that its events are summed up.

  - name: the CA has 30 days and 5 minutes left
    interval: 1m
    input_series:
      - series: gatekeeper_ca_expiry_timestamp_seconds{job="gate", instance="a"}
        values: 2592300x10
    alert_rule_test:
      - {alertname: GatekeeperCaExpiring, eval_time: 4m}
      - alertname: GatekeeperCaExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: gate, instance: a, severity: warning}
            exp_annotations:
              summary: The CA expires within 30 days. Rotate it with `gatekeeper ca`.
