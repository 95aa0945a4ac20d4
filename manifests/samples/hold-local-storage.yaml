# Keeps pods whose data would stay behind on the node.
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
# Lets the same pods fail over once someone has declared their node out of service.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: hold-local-storage-out-of-service
spec:
  priority: 101
  match:
    localStorage: true
    taintKeys: [node.kubernetes.io/out-of-service]
  action: Evict
