# Written by `python -m manifests.render` from manifests/chart/templates/pod-writes.yaml.
# RBAC cannot limit `patch` to one field. This policy does: taint-manager may only append its tolerations to a pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: taint-manager-pod-writes
  labels:
    app.kubernetes.io/name: taint-manager
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A write to pods/status can change labels, annotations and finalizers too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
  matchConditions:
    # An overlay cannot edit this text when it moves or renames the account, so any namespace matches. With a prefix or
    # a suffix, the account is known by a right that is peculiar to it: to write a policy's status but not the policy.
    - name: by-taint-manager
      expression: |-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*taint-manager') && (
          request.userInfo.username.endsWith(':taint-manager') ||
          authorizer.group('taintmanager.dev').resource('evictionpolicies').subresource('status').check('patch').allowed() &&
          !authorizer.group('taintmanager.dev').resource('evictionpolicies').check('patch').allowed())
  variables:
    - name: before
      expression: oldObject.spec.?tolerations.orValue([])
    - name: after
      expression: object.spec.?tolerations.orValue([])
    - name: added
      expression: variables.after.filter(t, !(t in variables.before))
  validations:
    # Fields are compared by key, so that those of later Kubernetes versions are covered. The API server itself
    # changes the fields that are left out.
    - expression: |-
        [dyn(object.metadata), dyn(oldObject.metadata)].all(fields, fields.all(key,
          key in ['generation', 'managedFields', 'resourceVersion'] ||
          dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key]))
      reason: Forbidden
      message: taint-manager may not change a pod's metadata
    - expression: |-
        [dyn(object.spec), dyn(oldObject.spec)].all(fields, fields.all(key,
          key == 'tolerations' || dyn(object.spec)[?key] == dyn(oldObject.spec)[?key]))
      reason: Forbidden
      message: taint-manager may change nothing in a pod's spec but its tolerations
    # The first toleration that matches a taint decides, so one that is put in front could shorten a deadline.
    - expression: variables.after == variables.before + variables.added
      reason: Forbidden
      message: taint-manager may only append tolerations, and only new ones
    - expression: |-
        variables.added.all(t,
          t.?key.orValue('') != '' && t.?operator.orValue('') == 'Equal' &&
          t.?effect.orValue('') == 'NoExecute' && t.?tolerationSeconds.orValue(-1) == 0)
      reason: Forbidden
      message: taint-manager may only tolerate one key and value, with the effect NoExecute, for 0 seconds
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taint-manager-pod-writes
  labels:
    app.kubernetes.io/name: taint-manager
spec:
  policyName: taint-manager-pod-writes
  validationActions: [Deny]
