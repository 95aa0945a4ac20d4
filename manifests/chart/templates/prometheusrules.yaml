{{- if .Values.monitoring.prometheusRules }}
{{- range $name, $_ := include "taint.controllers" . | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    app.kubernetes.io/name: {{ $name }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- $.Files.Get (printf "files/%s.rules.yaml" $name) | nindent 2 }}
{{- end }}
{{- end }}
