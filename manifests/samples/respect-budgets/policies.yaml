# Written by `python -m manifests.render` from manifests/samples/respect-budgets.yaml.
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
# Once someone has declared their node out of service, the same pods are decided as if there were no policy.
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
