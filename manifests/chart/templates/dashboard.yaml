{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-taint-manager-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict (.Values.monitoring.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  kube-taint-manager.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
