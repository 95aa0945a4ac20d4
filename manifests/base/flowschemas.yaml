# Written by `python -m manifests.render` from manifests/chart/templates/flowschemas.yaml.
# Without this, a Lease renewal would queue with the requests of every workload, at the level workload-low.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: taint-manager-election
  labels:
    app.kubernetes.io/name: taint-manager
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: taint-manager, namespace: "taint-system"}
      resourceRules:
        # Not kube-node-lease: reading the heartbeats of a lost zone must not delay a renewal.
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: ["kube-system","taint-system"]
---
# All other requests get the level of kube-controller-manager, whose work this is.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: taint-manager
  labels:
    app.kubernetes.io/name: taint-manager
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 810
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: taint-manager, namespace: "taint-system"}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
