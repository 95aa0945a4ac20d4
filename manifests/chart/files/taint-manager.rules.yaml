# Written by `python -m manifests.render` from manifests/monitoring/taint-manager.rules.yaml.
# Load this only where taint-manager is installed. docs/monitoring.md says what to do for each alert.
# Only the leader counts pods, so `max_over_time` keeps a failover from restarting an alert's wait.
groups:
  - name: taint-manager
    rules:
      - alert: TaintManagerNoLeader
        expr: absent(leader_election_master_status{job="taint-manager"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No taint-manager leads, so pods on tainted nodes are not evicted.

      - alert: TaintManagerSeveralLeaders
        expr: sum by (job) (leader_election_master_status{job="taint-manager"}) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas of taint-manager act at once."

      - alert: TaintManagerReplicaDown
        expr: up{job="taint-manager"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The taint-manager at {{ $labels.instance }} cannot be scraped.

      - alert: TaintManagerWatchStale
        expr: kubeloop_watch_staleness_seconds{job="taint-manager"} > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The taint-manager at {{ $labels.instance }} has lost sight of {{ $labels.resource }}.

      # `increase` alone would miss a deletion before a replica's first scrape.
      - alert: TaintManagerRivalEvictor
        expr: |-
          sum by (job) (
            increase(taint_manager_rival_deletions_total{job="taint-manager"}[1h]) > 0
            or (taint_manager_rival_deletions_total{job="taint-manager"} > 0
                unless taint_manager_rival_deletions_total{job="taint-manager"} offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: The built-in evictor deleted pods without asking any hook or policy.

      - alert: TaintManagerPodsHeld
        expr: max by (job, reason) (max_over_time(taint_manager_held_pods{job="taint-manager", reason=~"Vetoed|PolicyHold|DisruptionBudget"}[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} due pods are held on purpose ({{ $labels.reason }})."

      - alert: TaintManagerEvictionsBlocked
        expr: |-
          max by (job, reason) (
            max_over_time(taint_manager_held_pods{job="taint-manager", reason=~"HookFailed|EvictionFailed|FactsUnreadable|PolicyUnusable|UnknownOperator"}[2m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} due pods are held by a fault ({{ $labels.reason }})."

      - alert: TaintManagerPodOverdue
        expr: |-
          max by (job) (max_over_time(taint_manager_oldest_overdue_pod_seconds{job="taint-manager"}[2m])) > 3600
          or (max by (job) (max_over_time(taint_manager_oldest_overdue_pod_seconds{job="taint-manager"}[2m])) > 300
              unless max by (job) (max_over_time(taint_manager_held_pods{job="taint-manager"}[2m])) > 0)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A pod has been due for {{ $value | humanizeDuration }}.

      - alert: TaintManagerHookFailing
        expr: |-
          sum by (job, hook) (rate(taint_manager_hook_reviews_total{job="taint-manager", result="failure"}[5m]))
          / sum by (job, hook) (rate(taint_manager_hook_reviews_total{job="taint-manager"}[5m])) > 0.1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The hook {{ $labels.hook }} fails {{ $value | humanizePercentage }} of its reviews.

      - alert: TaintManagerPolicyUnusable
        expr: max by (job) (max_over_time(taint_manager_unusable_policies{job="taint-manager"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} eviction policies cannot be used, and will hold their pods."

      - alert: TaintManagerPoliciesLost
        expr: max by (job) (max_over_time(taint_manager_lost_policies{job="taint-manager"}[2m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} eviction policies were deleted with their definition, and hold the pods that they matched."

      - alert: TaintManagerPolicyStoreFailing
        expr: sum by (job) (increase(taint_manager_policy_store_failures_total{job="taint-manager"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The ConfigMap that remembers eviction policies cannot be read or written.

      - alert: TaintManagerEvictionsPaced
        expr: max by (job) (max_over_time(taint_manager_paced_pods{job="taint-manager"}[2m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Many nodes are losing pods at once, so the brake is on.

      - alert: TaintManagerClockStoreFailing
        expr: sum by (job) (increase(taint_manager_clock_store_failures_total{job="taint-manager"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Countdowns cannot be stored, so a restart may delay evictions.

      - alert: TaintManagerHealthTaintLingers
        expr: max by (job) (max_over_time(taint_manager_lingering_health_taints{job="taint-manager"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Ready nodes keep a health taint."
