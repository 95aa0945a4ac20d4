# Written by `python -m manifests.render` from manifests/chart/templates/fence.yaml.
# The admission guard. It keeps the built-in evictor off the pods that taint-manager decides.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: taint-manager-fence
  labels:
    app.kubernetes.io/name: taint-manager
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    # The first user is the built-in evictor's service account. The second is shared by all of kube-controller-manager's
    # controllers if it runs without --use-service-account-credentials.
    - name: by-the-built-in
      expression: |-
        request.userInfo.username in
        ['system:serviceaccount:kube-system:node-controller', 'system:kube-controller-manager']
    # A due pod stays with taint-manager even if it loses the label. Such a pod has one of our conditions.
    - name: of-a-managed-pod
      expression: |-
        oldObject.metadata.?labels[?'taintmanager.dev/managed'].orValue('') == 'true' ||
        oldObject.?status.?conditions.orValue([]).exists(c, c.type.startsWith('taintmanager.dev/Eviction'))
  validations:
    # The shared user may delete, or scaling down and pod garbage collection would stop.
    - expression: request.operation != 'DELETE' || request.userInfo.username == 'system:kube-controller-manager'
      reason: Forbidden
      message: taint-manager decides whether this pod is evicted
    # The evictor deletes a pod only after adding this DisruptionTarget condition, so denying that stops it under either
    # user. A status update that keeps an existing condition is allowed, such as the one that makes a pod unready.
    - expression: |-
        request.operation != 'UPDATE' ||
        !object.?status.?conditions.orValue([]).exists(c,
          c.type == 'DisruptionTarget' && c.status == 'True' && c.?reason.orValue('') == 'DeletionByTaintManager') ||
        oldObject.?status.?conditions.orValue([]).exists(c,
          c.type == 'DisruptionTarget' && c.status == 'True' && c.?reason.orValue('') == 'DeletionByTaintManager')
      reason: Forbidden
      message: taint-manager decides whether this pod is evicted
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taint-manager-fence
  labels:
    app.kubernetes.io/name: taint-manager
spec:
  policyName: taint-manager-fence
  validationActions: [Deny]
