# Written by `python -m manifests.render` from manifests/samples/quorum.yaml.
# Asks a service about one database member at a time. `python -m hooks serve hooks.examples.quorum:review` is such a
# service. Change the selector, the label and the URL to your own.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: quorum
spec:
  priority: 200
  match:
    podSelector:
      matchLabels:
        app: db
  groupByLabel: cluster-name
  hook:
    url: http://quorum.databases.svc:8080/review
    timeout: 5s
---
# Once someone has declared their node out of service, the same pods are decided as if there were no policy.
apiVersion: taintmanager.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: quorum-out-of-service
spec:
  priority: 201
  match:
    podSelector:
      matchLabels:
        app: db
    taintKeys: [node.kubernetes.io/out-of-service]
