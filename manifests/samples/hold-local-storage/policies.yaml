# Written by `python -m manifests.render` from manifests/samples/hold-local-storage.yaml.
# Keeps pods that write data which would stay behind on the node.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: hold-local-storage
spec:
  priority: 100
  match:
    localStorage: true
  action: Hold
---
# Once someone has declared their node out of service, the same pods are decided as if there were no policy.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: hold-local-storage-out-of-service
spec:
  priority: 101
  match:
    localStorage: true
    taintKeys: [node.kubernetes.io/out-of-service]
