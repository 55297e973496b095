rule_files:
  - ../../../docs/alerts.yml
evaluation_interval: 1m

tests:
  - name: an outage alerts though it passes through half-open, and an idle circuit does not
    interval: 1m
    input_series:
      - series: tripword_state{job="shop",breaker="down",state="open"}
        values: 1 1 0 1 1 0 1 1 0 1 1 0 1 1
      - series: tripword_state{job="shop",breaker="down",state="half_open"}
        values: 0 0 1 0 0 1 0 0 1 0 0 1 0 0
      - series: tripword_refused_calls_total{job="shop",breaker="down"}
        values: 0+50x13
      - series: tripword_state{job="shop",breaker="idle",state="half_open"}
        values: 1+0x13
      - series: tripword_refused_calls_total{job="shop",breaker="idle"}
        values: 7+0x13
    alert_rule_test:
      - { eval_time: 9m, alertname: CircuitStaysOpen }
      - eval_time: 12m
        alertname: CircuitStaysOpen
        exp_alerts:
          - exp_labels: { job: shop, breaker: down, severity: critical }
            exp_annotations: { summary: down has been refusing calls for 10 minutes }

  - name: tripping again and again is flapping, and one trip on many replicas is not
    interval: 1m
    input_series:
      - series: tripword_transitions_total{job="shop",breaker="shaky",old="closed",new="open"}
        values: 0+1x10
      - series: tripword_transitions_total{job="shop",instance="a",breaker="down",old="closed",new="open"}
        values: 0 3+0x9
      - series: tripword_transitions_total{job="shop",instance="b",breaker="down",old="closed",new="open"}
        values: 0 3+0x9
      - series: tripword_transitions_total{job="shop",breaker="down",old="half_open",new="open"}
        values: 0+9x10
    alert_rule_test:
      - eval_time: 10m
        alertname: CircuitFlaps
        exp_alerts:
          - exp_labels: { job: shop, breaker: shaky, severity: warning }
            exp_annotations: { summary: shaky keeps closing and opening again }

  - name: a forgotten override alerts after an hour
    interval: 1m
    input_series:
      - series: tripword_state{job="shop",breaker="supplier",state="forced_open"}
        values: 1+0x61
      - series: tripword_state{job="shop",breaker="supplier",state="forced_closed"}
        values: 0+0x61
    alert_rule_test:
      - { eval_time: 59m, alertname: CircuitLeftForced }
      - eval_time: 61m
        alertname: CircuitLeftForced
        exp_alerts:
          - exp_labels: { job: shop, breaker: supplier, state: forced_open, severity: warning }
            exp_annotations: { summary: supplier has been forced_open for an hour }

  - name: a lasting store outage alerts, and a blip or callers who would not wait do not
    interval: 1m
    input_series:
      - series: tripword_store_outage{job="shop",breaker="supplier"}
        values: 0 1+0x6
      - series: tripword_store_outage{job="thin",breaker="supplier"}
        values: 0 1 0+0x5
      - series: tripword_admissions_total{job="thin",result="rejected",reason="unavailable"}
        values: 0+20x7
    alert_rule_test:
      - eval_time: 7m
        alertname: CircuitStoreUnavailable
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: shop cannot use the circuit store }

  - name: a replica that stays isolated alerts, and one that had a chance streak does not
    interval: 1m
    input_series:
      - series: tripword_isolated{instance="web-3",breaker="supplier"}
        values: 1+0x7
      - series: tripword_isolated{instance="web-4",breaker="supplier"}
        values: 0 1 0 0 0 0 1 0
    alert_rule_test:
      - eval_time: 6m
        alertname: CircuitReplicaIsolated
        exp_alerts:
          - exp_labels: { instance: web-3, breaker: supplier, severity: warning }
            exp_annotations:
              summary: web-3 fails its calls to supplier while other replicas succeed
