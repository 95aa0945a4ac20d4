apiVersion: builtin
kind: PatchTransformer
metadata: {name: move-the-roles}
target: {group: rbac.authorization.k8s.io, name: (taint-manager|node-lifecycle)-election}
patch: |
  - {op: replace, path: /metadata/namespace, value: kube-system}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: move-the-leases}
target: {kind: Deployment, name: taint-manager|node-lifecycle}
patch: |
  - {op: replace, path: /spec/template/metadata/annotations/taintmanager.dev~1lease-namespace, value: kube-system}
---
# In kube-system a Lease is named NAME.NAMESPACE.
apiVersion: builtin
kind: ReplacementTransformer
metadata: {name: name-the-namespace}
replacements:
  - source: {kind: Namespace, name: taint-system, fieldPath: metadata.name}
    targets:
      - select: {kind: Role, namespace: kube-system, labelSelector: "app.kubernetes.io/name in (taint-manager, node-lifecycle)"}
        fieldPaths: [rules.0.resourceNames.0]
        options: {delimiter: ., index: 1}
      - select: {kind: RoleBinding, namespace: kube-system, labelSelector: "app.kubernetes.io/name in (taint-manager, node-lifecycle)"}
        fieldPaths: [subjects.0.namespace]
