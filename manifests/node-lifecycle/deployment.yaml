apiVersion: apps/v1
kind: Deployment
metadata:
  name: node-lifecycle
  namespace: taint-system
  labels:
    app.kubernetes.io/name: node-lifecycle
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: node-lifecycle
  template:
    metadata:
      labels:
        app.kubernetes.io/name: node-lifecycle
    spec:
      serviceAccountName: node-lifecycle
      priorityClassName: node-lifecycle
      # Flags are also read from the environment, where a Service named like this process would add variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: node-lifecycle
          image: kube-taint-manager:0.1.0
          command: [node-lifecycle]
          args:
            - --namespace=taint-system
          env:
            - name: NODE_LIFECYCLE_HTTP_ADDRESS
              value: ":8081"
          ports:
            - name: metrics
              containerPort: 8081
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          # Sized in docs/performance.md. No limits: an outage is the worst time to be throttled or killed.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      # DoNotSchedule, because a soft constraint could lose to the control-plane preference above.
      # Replicas share a node only if no other node is eligible.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: node-lifecycle
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        # New nodes have this taint until a node lifecycle controller runs.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        # Only for 60 s, or a replica on a dead node would never be replaced.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: node-lifecycle
  namespace: taint-system
  labels:
    app.kubernetes.io/name: node-lifecycle
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: node-lifecycle
---
# The highest value that a user-defined class may have. Some providers allow the system classes only in kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: node-lifecycle
  labels:
    app.kubernetes.io/name: node-lifecycle
value: 1000000000
description: For node-lifecycle, which has to run while nodes are failing.
