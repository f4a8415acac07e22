# Alert rules for drainhold. They expect the scrape job to be named "drainhold".
groups:
  - name: drainhold
    rules:
      - alert: DrainholdDown
        expr: up{job="drainhold"} == 0 or drainhold_check_status{check="live"} > 0
        # Long enough for a reboot.
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "drainhold on {{ $labels.instance }} does not answer; see systemctl status drainhold"

      - alert: DrainholdNotArmed
        expr: drainhold_check_status{check="armed"} == 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The next shutdown of {{ $labels.instance }} would not be drained; run drainhold doctor"

      - alert: DrainholdArmedWithWarnings
        expr: drainhold_check_status{check="armed"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The next shutdown of {{ $labels.instance }} may not go well; run drainhold doctor"

      - alert: DrainholdDrainOverdue
        # The default deadline is an hour.
        expr: drainhold_drain_elapsed_seconds > 75 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been draining for over 75 minutes; run drainhold status"

      - alert: DrainholdLastDrainNotClear
        expr: >
          drainhold_last_drain_result{result=~"timed_out|unreachable|interrupted"} == 1
          and ignoring (result) time() - drainhold_last_drain_timestamp_seconds < 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The last drain of {{ $labels.instance }} ended as {{ $labels.result }}; run drainhold report"

      - alert: DrainholdDisagreement
        expr: drainhold_disagreements > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nomad's servers and {{ $labels.instance }} differ on what runs there; run drainhold status"

      - alert: DrainholdCloudUnreachable
        expr: drainhold_cloud_feed_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the cloud's {{ $labels.feed }}, and could miss a notice; run drainhold doctor"

      # Every agent reports these two, so they are reduced to one alert for each group.
      - alert: DrainholdSlotOfGoneNode
        expr: max by (group) (drainhold_fleet_slots_gone) > 0
        # The agents look every 5 minutes, and free a drained node's slot themselves.
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A node that is gone holds a slot of group {{ $labels.group }}; run drainhold fleet status"

      - alert: DrainholdRollPaused
        expr: max by (group) (drainhold_fleet_paused) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The roll of group {{ $labels.group }} has been paused for an hour; run drainhold fleet status"
