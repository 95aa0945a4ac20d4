# No objects. It tells kustomize about the fields that must follow an overlay's `namespace` or `namePrefix`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configurations:
  - fields.yaml
