apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-lifecycle
  namespace: taint-system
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
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-lifecycle
  labels:
    app.kubernetes.io/name: node-lifecycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-lifecycle}
subjects:
  - {kind: ServiceAccount, name: node-lifecycle, namespace: taint-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-lifecycle
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: node-lifecycle
rules:
  # The kubelets' heartbeats.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-lifecycle
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: node-lifecycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-lifecycle}
subjects:
  - {kind: ServiceAccount, name: node-lifecycle, namespace: taint-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-lifecycle
  namespace: taint-system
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
kind: RoleBinding
metadata:
  name: node-lifecycle
  namespace: taint-system
  labels:
    app.kubernetes.io/name: node-lifecycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-lifecycle}
subjects:
  - {kind: ServiceAccount, name: node-lifecycle, namespace: taint-system}
