# Written by `python -m manifests.render` from manifests/chart/templates/deployment.yaml.
# Some providers allow a system class outside kube-system only where a quota names it. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: node-lifecycle
  namespace: "taint-system"
  labels:
    app.kubernetes.io/name: node-lifecycle
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: node-lifecycle
  namespace: "taint-system"
  labels:
    app.kubernetes.io/name: node-lifecycle
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: node-lifecycle
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node-lifecycle
  namespace: "taint-system"
  labels:
    app.kubernetes.io/name: node-lifecycle
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: node-lifecycle
  template:
    metadata:
      labels:
        app.kubernetes.io/name: node-lifecycle
      annotations:
        # An annotation, so that an overlay's `namespace` can move the Lease together with the Role for it.
        taintmanager.dev/lease-namespace: "kube-system"
    spec:
      serviceAccountName: node-lifecycle
      priorityClassName: system-cluster-critical
      # Flags are also read from the environment, where a Service named like this process would add variables.
      enableServiceLinks: false
      # The image names the user. OpenShift assigns its own, and refuses a pod that asks for another.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: node-lifecycle
          image: kube-taint-manager:0.1.0
          command: [node-lifecycle]
          args:
            - --namespace=$(POD_NAMESPACE)
            - --leader-elect-resource-namespace=$(LEASE_NAMESPACE)
          env:
            - name: NODE_LIFECYCLE_HTTP_ADDRESS
              value: ":8081"
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: LEASE_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['taintmanager.dev/lease-namespace']"}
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
      topologySpreadConstraints:
        - maxSkew: 1
          nodeTaintsPolicy: Honor
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: node-lifecycle
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: node-lifecycle
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        # New nodes have this taint, and lose it one by one. Replicas that waited for that would all go to the first.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        # The NoExecute taint is all that tells a NotReady node from a new one, so it must not be tolerated. This
        # entry matches no taint. It is here because the API server would otherwise add one that does.
        - {key: node.kubernetes.io/not-ready, operator: Equal, value: never, effect: NoExecute}
        # Only for 60 s, or a replica on a dead node would never be replaced.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        # Only node-lifecycle removes these taints, so they must not keep it from starting.
        - {key: node.kubernetes.io/memory-pressure, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/pid-pressure, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
