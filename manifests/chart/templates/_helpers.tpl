{{/* The controllers that are on, as YAML: each one's name, and its values. */}}
{{- define "taint.controllers" -}}
{{- $on := dict }}
{{- range $name, $own := dict "taint-manager" .Values.taintManager "node-lifecycle" .Values.nodeLifecycle }}
{{- if $own.enabled }}{{ $_ := set $on $name $own }}{{ end }}
{{- end }}
{{- toYaml $on }}
{{- end }}

{{/* Ends the name of each object outside the release's namespace, so that two releases do not collide. */}}
{{- define "taint.suffix" -}}
{{ if ne .Release.Namespace "taint-system" }}.{{ .Release.Namespace }}{{ end }}
{{- end }}

{{- define "taint.leaseNamespace" -}}
{{ .Values.leaseNamespace | default .Release.Namespace }}
{{- end }}

{{/* Kubernetes 1.29 has admission policies only as a beta, and only if that is turned on. */}}
{{- define "taint.admissionVersion" -}}
{{- if not (semverCompare "~1.29.0-0" .Capabilities.KubeVersion.Version) -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/ValidatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- else }}
{{- fail "admission policies need Kubernetes 1.30: set taintManager.addTolerations=false, and leave taintManager.managed off" }}
{{- end }}
{{- end }}

{{/* A controller's flags, one to a line, before its extraArgs. Takes the root. */}}
{{- define "taint.args.taint-manager" }}
{{- if .Values.taintManager.managed.enabled }}
- --pod-selector=taintmanager.dev/managed=true
{{- end }}
{{- $hook := .Values.taintManager.hook | default dict }}
{{- range $key, $value := omit $hook "secret" }}
- {{ printf "--hook-%s=%s" (kebabcase $key) $value | quote }}
{{- end }}
{{- range dig "secret" "keys" list $hook }}
- --hook-{{ get (dict "ca.crt" "ca" "token" "token" "tls.crt" "cert" "tls.key" "key") . }}-file=/etc/taint-manager/{{ . }}
{{- end }}
{{- end }}

{{- define "taint.args.node-lifecycle" }}
{{- if include "taint.volume.node-lifecycle" . }}
- --rules=/etc/node-lifecycle/rules.yaml
{{- end }}
{{- if .Values.nodeLifecycle.rulesOnly }}
- --rules-only
{{- end }}
{{- end }}

{{/* The volume that is mounted at /etc/NAME, if the controller needs one. Takes the root. */}}
{{- define "taint.volume.taint-manager" }}
{{- with (.Values.taintManager.hook | default dict).secret }}
name: hook
secret:
  secretName: {{ .name | quote }}
  items:
  {{- range .keys }}
    - {key: {{ . }}, path: {{ . }}}
  {{- end }}
{{- end }}
{{- end }}

{{- define "taint.volume.node-lifecycle" }}
{{- if or .Values.nodeLifecycle.rules .Values.nodeLifecycle.rulesOnly }}
name: rules
configMap: {name: node-lifecycle-rules}
{{- end }}
{{- end }}

{{/* A controller's tolerations, before its extraTolerations. Takes the root. */}}
{{- define "taint.tolerations.taint-manager" }}
- {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
# New nodes have this taint, and lose it one by one. Replicas that waited for that would all go to the first.
- {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
# The NoExecute taint is all that tells a NotReady node from a new one, so it must not be tolerated. This
# entry matches no taint. It is here because the API server would otherwise add one that does.
- {key: node.kubernetes.io/not-ready, operator: Equal, value: never, effect: NoExecute}
# Only for 60 s, or a replica on a dead node would never be replaced.
- {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
{{- end }}

{{- define "taint.tolerations.node-lifecycle" }}
{{- include "taint.tolerations.taint-manager" . }}
{{- if not .Values.nodeLifecycle.rulesOnly }}
# Only node-lifecycle removes these taints, so they must not keep it from starting.
- {key: node.kubernetes.io/memory-pressure, operator: Exists, effect: NoSchedule}
- {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
- {key: node.kubernetes.io/pid-pressure, operator: Exists, effect: NoSchedule}
{{- if .Values.nodeLifecycle.tolerateCordon }}
- {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
{{- end }}
{{- if .Values.nodeLifecycle.hostNetwork }}
- {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
{{- end }}
{{- end }}
{{- end }}
