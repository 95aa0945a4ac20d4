# Both processes live here. It has no app.kubernetes.io/name label, so that uninstalling one by label leaves the other.
apiVersion: v1
kind: Namespace
metadata:
  name: taint-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
  # It holds the record of the policies and the hooks' Secrets, so Argo CD and Flux must keep it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
