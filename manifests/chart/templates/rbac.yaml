{{- $namespace := .Release.Namespace }}
{{- $leaseNamespace := include "taint.leaseNamespace" . }}
{{- $suffix := include "taint.suffix" . }}
{{- range $name, $_ := include "taint.controllers" . | fromYaml }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    app.kubernetes.io/name: {{ $name }}

{{- $inCluster := include (print "taint.clusterRules." $name) $ }}
{{- $atHome := print (include "taint.leaseRules" $name) (include (print "taint.rules." $name) $) }}
{{- $roles := list
  (dict "kind" "ClusterRole" "name" (print $name $suffix) "rules" $inCluster)
  (dict "kind" "Role" "name" $name "namespace" $namespace "rules" $atHome)
}}
{{- if ne $leaseNamespace $namespace }}
{{- $election := include "taint.electionRules" (print $name "." $namespace) }}
{{- $roles = append $roles (dict "kind" "Role" "name" (print $name "-election" $suffix) "namespace" $leaseNamespace "rules" $election) }}
{{- end }}
{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    app.kubernetes.io/name: {{ $name }}
rules: {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    app.kubernetes.io/name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}
{{- end }}
{{- end }}
