# Written by `python -m manifests.render` from manifests/chart/templates/rbac.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-lifecycle
  namespace: "taint-system"
  labels:
    app.kubernetes.io/name: node-lifecycle
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-lifecycle
  labels:
    app.kubernetes.io/name: node-lifecycle
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # The kubelets' heartbeats. A Role in kube-node-lease would do, but an overlay's `namespace` would move it away.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-lifecycle
  labels:
    app.kubernetes.io/name: node-lifecycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-lifecycle}
subjects:
  - {kind: ServiceAccount, name: node-lifecycle, namespace: "taint-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-lifecycle
  namespace: "taint-system"
  labels:
    app.kubernetes.io/name: node-lifecycle
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [node-lifecycle]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [node-lifecycle-status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-lifecycle-election
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: node-lifecycle
rules:
  # The Lease is created by a PUT, for which `create` too is checked by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [node-lifecycle.taint-system]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-lifecycle
  namespace: "taint-system"
  labels:
    app.kubernetes.io/name: node-lifecycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-lifecycle}
subjects:
  - {kind: ServiceAccount, name: node-lifecycle, namespace: "taint-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-lifecycle-election
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: node-lifecycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-lifecycle-election}
subjects:
  - {kind: ServiceAccount, name: node-lifecycle, namespace: "taint-system"}
