rule_files: [../../../packaging/monitoring/prometheus-rules.yml]
evaluation_interval: 1m

tests:
  - name: a reboot is no outage, but a longer absence is
    interval: 1m
    input_series:
      - {series: 'up{job="drainhold",instance="rebooted"}', values: 1 0x8 1x20}
      - {series: 'up{job="drainhold",instance="dead"}', values: 1 0x29}
      - {series: 'drainhold_check_status{check="live",instance="hung"}', values: 0 2x29}
    alert_rule_test:
      - {eval_time: 8m, alertname: DrainholdDown}
      - eval_time: 20m
        alertname: DrainholdDown
        exp_alerts:
          - exp_labels: {severity: warning, job: drainhold, instance: dead}
            exp_annotations: {summary: drainhold on dead does not answer; see systemctl status drainhold}
          - exp_labels: {severity: warning, check: live, instance: hung}
            exp_annotations: {summary: drainhold on hung does not answer; see systemctl status drainhold}

  - name: only armed alerts, and by its level
    interval: 1m
    input_series:
      - {series: 'drainhold_check_status{check="armed",instance="a"}', values: 0 2x70}
      - {series: 'drainhold_check_status{check="armed",instance="b"}', values: 1x71}
      - {series: 'drainhold_check_status{check="drained",instance="b"}', values: 2x71}
    alert_rule_test:
      - {eval_time: 3m, alertname: DrainholdNotArmed}
      - {eval_time: 30m, alertname: DrainholdArmedWithWarnings}
      - eval_time: 7m
        alertname: DrainholdNotArmed
        exp_alerts:
          - exp_labels: {severity: critical, check: armed, instance: a}
            exp_annotations: {summary: The next shutdown of a would not be drained; run drainhold doctor}
      - eval_time: 65m
        alertname: DrainholdArmedWithWarnings
        exp_alerts:
          - exp_labels: {severity: warning, check: armed, instance: b}
            exp_annotations: {summary: The next shutdown of b may not go well; run drainhold doctor}

  - name: a drain may use its whole deadline
    interval: 1m
    input_series:
      - {series: 'drainhold_drain_elapsed_seconds{instance="a"}', values: 0+60x90}
    alert_rule_test:
      - {eval_time: 62m, alertname: DrainholdDrainOverdue}
      - eval_time: 80m
        alertname: DrainholdDrainOverdue
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a has been draining for over 75 minutes; run drainhold status}

  - name: a drain that failed alerts for a day
    interval: 1m
    input_series:
      - {series: 'drainhold_last_drain_result{result="timed_out",instance="a"}', values: 1x1500}
      - {series: 'drainhold_last_drain_timestamp_seconds{instance="a"}', values: 0x1500}
      - {series: 'drainhold_last_drain_result{result="timed_out",instance="b"}', values: 0x1500}
      - {series: 'drainhold_last_drain_result{result="cancelled",instance="b"}', values: 1x1500}
      - {series: 'drainhold_last_drain_timestamp_seconds{instance="b"}', values: 0x1500}
    alert_rule_test:
      - eval_time: 5m
        alertname: DrainholdLastDrainNotClear
        exp_alerts:
          - exp_labels: {severity: warning, result: timed_out, instance: a}
            exp_annotations: {summary: The last drain of a ended as timed_out; run drainhold report}
      - {eval_time: 24h10m, alertname: DrainholdLastDrainNotClear}

  - name: only a lasting disagreement alerts
    interval: 1m
    input_series:
      - {series: 'drainhold_disagreements{instance="a"}', values: 1x15}
      - {series: 'drainhold_disagreements{instance="b"}', values: 0x9 1x5}
    alert_rule_test:
      - eval_time: 12m
        alertname: DrainholdDisagreement
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Nomad's servers and a differ on what runs there; run drainhold status}

  - name: a gone node's slot and a long pause alert once for their group
    interval: 1m
    input_series:
      - {series: 'drainhold_fleet_slots_gone{group="edge",instance="a"}', values: 1x70}
      - {series: 'drainhold_fleet_slots_gone{group="edge",instance="b"}', values: 1x70}
      - {series: 'drainhold_fleet_slots_gone{group="db",instance="a"}', values: 0x70}
      - {series: 'drainhold_fleet_paused{group="db",instance="a"}', values: 1x70}
    alert_rule_test:
      - eval_time: 12m
        alertname: DrainholdSlotOfGoneNode
        exp_alerts:
          - exp_labels: {severity: warning, group: edge}
            exp_annotations: {summary: A node that is gone holds a slot of group edge; run drainhold fleet status}
      - {eval_time: 12m, alertname: DrainholdRollPaused}
      - eval_time: 65m
        alertname: DrainholdRollPaused
        exp_alerts:
          - exp_labels: {severity: warning, group: db}
            exp_annotations: {summary: The roll of group db has been paused for an hour; run drainhold fleet status}
