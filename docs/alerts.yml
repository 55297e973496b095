groups:
  - name: tripword
    rules:
      # Each cool-down ends in half-open, so an outage shows as either state.
      - alert: CircuitStaysOpen
        expr: max by (job, breaker) (tripword_state{state=~"open|half_open"}) == 1
          and on (job, breaker) sum by (job, breaker) (increase(tripword_refused_calls_total[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.breaker }} has been refusing calls for 10 minutes"

      - alert: CircuitFlaps
        expr: max by (job, breaker) (increase(tripword_transitions_total{old="closed",new="open"}[15m])) >= 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.breaker }} keeps closing and opening again"

      - alert: CircuitLeftForced
        expr: max by (job, breaker, state) (tripword_state{state=~"forced_open|forced_closed"}) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.breaker }} has been {{ $labels.state }} for an hour"

      - alert: CircuitStoreUnavailable
        expr: max by (job) (tripword_store_outage) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot use the circuit store"

      - alert: CircuitReplicaIsolated
        expr: tripword_isolated == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} fails its calls to {{ $labels.breaker }} while other replicas succeed"
