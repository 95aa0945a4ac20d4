# node-lifecycle for an overlay that also brings taint-manager, since kustomize refuses to have the Namespace twice.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/namespace-fields
  - rbac.yaml
  - flowschemas.yaml
  - deployment.yaml
