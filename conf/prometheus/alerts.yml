groups:
  - name: mqtwin
    rules:
      - alert: MqtwinSplitBrain
        expr: sum by (group) (max by (group, site) (mqtwin_site_serving)) > 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Two sites of group {{ $labels.group }} take clients at once; run `mqtwin status`"

      - alert: MqtwinPrimaryChanged
        expr: max by (group, site) (mqtwin_primary_epoch > 0 and min_over_time(mqtwin_primary_epoch[15m]) == 0)
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "Site {{ $labels.site }} has become the primary of group {{ $labels.group }}"

      - alert: MqtwinLeaseSourceLost
        expr: min by (group, site, source) (mqtwin_lease_source_up) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The lease of site {{ $labels.site }} has lost the source {{ $labels.source }}, so one more outage stops it; run `mqtwin status`"

      - alert: MqtwinOutboxFilling
        expr: max by (group, site) (mqtwin_outbox_fill_ratio) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The outbox of site {{ $labels.site }} is over half full; check Kafka and capture"

      - alert: MqtwinHalted
        expr: mqtwin_halted == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} is halted; run `mqtwin status`"

      - alert: MqtwinExposure
        expr: mqtwin_exposure_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A disaster at site {{ $labels.site }} would lose over 10 s of commits; check Kafka and capture"

      - alert: MqtwinNoPrimary
        expr: count by (group) (mqtwin_halted) unless on (group) (mqtwin_site_role{role="primary"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No capture sees a primary of group {{ $labels.group }}; run `mqtwin status`"

      - alert: MqtwinNoStandby
        expr: count by (group) (mqtwin_halted) unless on (group) mqtwin_replay_lag_events
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Replay reaches no standby of group {{ $labels.group }}; run `mqtwin status`"

      - alert: MqtwinJobDown
        expr: up{job="mqtwin"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The job at {{ $labels.instance }} does not answer; start it"

      - alert: MqtwinCompactLag
        expr: mqtwin_compact_lag_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Compact is over a minute behind in group {{ $labels.group }}; read its log"

      - alert: MqtwinReplayLag
        expr: mqtwin_replay_lag_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Site {{ $labels.site }} is over a minute behind; read the log of replay"

      - alert: MqtwinStandbyLag
        expr: mqtwin_standby_lag_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Site {{ $labels.site }} is over a minute behind Kafka; run `mqtwin status`"

      - alert: MqtwinMaintenanceFails
        expr: increase(mqtwin_errors_total{stage="maintain"}[30m]) > 10
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.worker }} is not trimmed; run `mqtwin status`"

      - alert: MqtwinReseedNear
        expr: mqtwin_reseed_deadline_timestamp_seconds - time() < 3 * 86400
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "Site {{ $labels.site }} needs a reseed unless it is back within three days"

      - alert: MqtwinErrors
        expr: rate(mqtwin_errors_total{stage!="maintain"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} keeps failing for {{ $labels.worker }}; read its log"

      - alert: MqtwinRejects
        expr: delta(mqtwin_rejected_records[15m]) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has new unreadable records; see the rejects view"

      - alert: MqtwinAuditFailed
        expr: mqtwin_audit_failures > 0
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} failed its audit; read the report"

      - alert: MqtwinSynchronousStalled
        expr: mqtwin_synchronous_stalled == 1
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: "The synchronous destinations of site {{ $labels.site }} are not confirmed"

      - alert: MqtwinProducersSlowed
        expr: mqtwin_producers_slowed == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Site {{ $labels.site }} slows its producers; run `mqtwin status`"

      - alert: MqtwinAutoFailoverDisarmed
        expr: max by (group) (mqtwin_auto_failover_armed) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} would not fail over by itself; run `mqtwin status`"
