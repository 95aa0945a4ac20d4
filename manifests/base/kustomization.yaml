apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace
  - namespace-fields
  - crd.yaml
  - rbac.yaml
  - pod-writes.yaml
  - flowschemas.yaml
  - deployment.yaml
patches:
  # Deleting the definition would delete every policy, so Helm, Argo CD and Flux must keep it.
  - patch: |
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata:
        name: evictionpolicies.taintmanager.dev
        annotations:
          helm.sh/resource-policy: keep
          argocd.argoproj.io/sync-options: Prune=false,Delete=false
          kustomize.toolkit.fluxcd.io/prune: disabled
