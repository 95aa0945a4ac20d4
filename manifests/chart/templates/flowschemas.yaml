{{- if .Values.flowSchemas }}
{{- range $name, $_ := include "taint.controllers" . | fromYaml }}
---
# Without this, a Lease renewal would queue with the requests of every workload, at the level workload-low.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}-election{{ include "taint.suffix" $ }}
  labels:
    app.kubernetes.io/name: {{ $name }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
      resourceRules:
        # Not kube-node-lease: reading the heartbeats of a lost zone must not delay a renewal.
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: {{ list (include "taint.leaseNamespace" $) $.Release.Namespace | uniq | toJson }}
---
# All other requests get the level of kube-controller-manager, whose work this is.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}{{ include "taint.suffix" $ }}
  labels:
    app.kubernetes.io/name: {{ $name }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 810
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
{{- end }}
{{- end }}
