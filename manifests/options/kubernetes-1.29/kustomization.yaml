# For an overlay's `components`. Kubernetes 1.29 has no admission policies, so this removes the one that bounds
# taint-manager's `patch` on pods, and that right with it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: taint-manager}
    patch: |
      - {op: test, path: /rules/0, value: {apiGroups: [""], resources: [pods], verbs: [patch]}}
      - {op: remove, path: /rules/0}
  - target: {name: taint-manager-pod-writes}
    patch: |
      $patch: delete
      kind: ValidatingAdmissionPolicy
      metadata: {name: taint-manager-pod-writes}
