# Both processes live here. It has no app.kubernetes.io/name label, so that uninstalling one by label leaves the other.
apiVersion: v1
kind: Namespace
metadata:
  name: taint-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
