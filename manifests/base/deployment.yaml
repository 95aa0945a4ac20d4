# Written by `python -m manifests.render` from manifests/chart/templates/deployment.yaml.
# The highest value that a user-defined class may have.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: taint-manager
  labels:
    app.kubernetes.io/name: taint-manager
value: 1000000000
description: For taint-manager, which has to run while nodes are failing.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: taint-manager
  namespace: "taint-system"
  labels:
    app.kubernetes.io/name: taint-manager
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: taint-manager
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taint-manager
  namespace: "taint-system"
  labels:
    app.kubernetes.io/name: taint-manager
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: taint-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/name: taint-manager
      annotations:
        # An annotation, so that an overlay's `namespace` can move the Lease together with the Role for it.
        taintmanager.dev/lease-namespace: "kube-system"
    spec:
      serviceAccountName: taint-manager
      priorityClassName: taint-manager
      # Flags are also read from the environment, where a Service named like this process would add variables.
      enableServiceLinks: false
      # The image names the user. OpenShift assigns its own, and refuses a pod that asks for another.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: taint-manager
          image: kube-taint-manager:0.1.0
          command: [taint-manager]
          args:
            - --namespace=$(POD_NAMESPACE)
            - --leader-elect-resource-namespace=$(LEASE_NAMESPACE)
          env:
            - name: TAINT_MANAGER_HTTP_ADDRESS
              value: ":8080"
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: LEASE_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['taintmanager.dev/lease-namespace']"}
          ports:
            - name: metrics
              containerPort: 8080
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - maxSkew: 1
          nodeTaintsPolicy: Honor
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: taint-manager
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: taint-manager
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        # New nodes have this taint, and lose it one by one. Replicas that waited for that would all go to the first.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        # The NoExecute taint is all that tells a NotReady node from a new one, so it must not be tolerated. This
        # entry matches no taint. It is here because the API server would otherwise add one that does.
        - {key: node.kubernetes.io/not-ready, operator: Equal, value: never, effect: NoExecute}
        # Only for 60 s, or a replica on a dead node would never be replaced.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
