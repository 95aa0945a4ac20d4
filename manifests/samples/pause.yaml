# Stops evictions everywhere, until you delete these two policies.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: pause
spec:
  priority: 1000000
  action: Hold
---
# Lets the same pods fail over once someone has declared their node out of service.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: pause-out-of-service
spec:
  priority: 1000001
  match:
    taintKeys: [node.kubernetes.io/out-of-service]
  action: Evict
