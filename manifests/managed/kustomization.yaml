# taint-manager for labelled pods only, beside a built-in evictor that cannot be turned off. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - fence.yaml
patches:
  - target: {kind: Deployment, name: taint-manager}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --pod-selector=taintmanager.dev/managed=true
