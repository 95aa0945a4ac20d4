# Written by `python -m manifests.render` from manifests/samples/pause.yaml.
# Stops all evictions, bar those of taint-manager's and node-lifecycle's own replicas, until you delete it.
# That includes nodes that are out of service: a policy that let those through would have to outrank your own, and
# pausing would then evict pods that they hold.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: pause
spec:
  priority: 1000000
  action: Hold
