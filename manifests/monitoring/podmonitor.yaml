# The same as scrape.yaml, for the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kube-taint-manager
  namespace: taint-system
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [taint-manager, node-lifecycle]}
  podMetricsEndpoints:
    - port: metrics
