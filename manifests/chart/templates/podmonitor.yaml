{{- if .Values.monitoring.podMonitor }}
# Has the Prometheus Operator scrape every replica, with the executable's name as the job.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kube-taint-manager
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [taint-manager, node-lifecycle]}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
