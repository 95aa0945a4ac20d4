# For the `transformers` of an overlay that sets `namespace`, which moves the elections out of kube-system.
# Transformers run after that, so these can put them back.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - transformers.yaml
