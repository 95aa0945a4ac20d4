# node-lifecycle alone. See docs/install.md, also before you delete this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base/namespace
  - without-namespace
