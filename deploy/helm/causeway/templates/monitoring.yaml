{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "causeway.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "causeway.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      # The controller signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "causeway.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: causeway
      rules:
        - alert: CausewayBudgetLow
          expr: causeway_cloud_budget_remaining / causeway_cloud_budget_limit < 0.25
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Less than a quarter of the cloud's API budget is left.
            description: Below a fifth, drift is no longer repaired. Find the tool in the project that spends it.
        - alert: CausewayRouteTableNearlyFull
          expr: causeway_route_headroom < 5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Fewer than five more routes fit in the table.
            description: New Nodes will soon get no route. Run ccmctl routes.
        - alert: CausewayReconcileFailing
          expr: sum by (kind) (increase(causeway_reconcile_duration_seconds_count{result="error"}[10m])) > 0
          for: 20m
          labels: {severity: warning}
          annotations:
            summary: Reconciles of kind {{ "{{ $labels.kind }}" }} keep failing.
            description: Run ccmctl doctor, and read the Warning events.
        - alert: CausewayDeletionWithheld
          expr: sum by (kind) (increase(causeway_deletions_withheld_total[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A safety rule keeps stopping a deletion of kind {{ "{{ $labels.kind }}" }}.
            description: Read the events DeletionWithheld, RouteContested and NoLoadBalancerTargets.
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "causeway.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  causeway.json: |
    {{- .Files.Get "dashboards/causeway.json" | nindent 4 }}
{{- end }}
