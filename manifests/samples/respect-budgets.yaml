# Lets a PodDisruptionBudget refuse the eviction of pods that ask for it with a label.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: respect-budgets
spec:
  priority: 50
  match:
    podSelector:
      matchLabels:
        example.com/respect-budget: "true"
  respectDisruptionBudgets: true
---
# Lets the same pods fail over once someone has declared their node out of service.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: respect-budgets-out-of-service
spec:
  priority: 51
  match:
    podSelector:
      matchLabels:
        example.com/respect-budget: "true"
    taintKeys: [node.kubernetes.io/out-of-service]
  action: Evict
