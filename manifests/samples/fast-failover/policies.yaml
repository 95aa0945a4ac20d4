# Written by `python -m manifests.render` from manifests/samples/fast-failover.yaml.
# Replaces the pods of stateless namespaces 30 seconds after their node is found unhealthy, instead of 5 minutes.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: fast-failover
spec:
  priority: 10
  match:
    namespaceSelector:
      matchLabels:
        example.com/tier: stateless
    localStorage: false
    taintKeys: [node.kubernetes.io/unreachable]
  action: Evict
  evictAfter: 30s
