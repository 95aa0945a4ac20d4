#!/bin/sh
# Gives every pod back to the built-in evictor, which then EVICTS THE HELD ONES. Stop taint-manager first.
#
# The built-in gives up on a pod once it has been refused, and retries only when the pod's tolerations or its
# node's taints change. So each pod of a tainted node gets a toleration of a taint that nobody sets.
# Arguments, such as --context=NAME, are passed to kubectl. It is safe to run again.
set -eu

kubectl "$@" delete --ignore-not-found validatingadmissionpolicybinding,validatingadmissionpolicy taint-manager-fence
sleep 3 # API servers reload their admission policies once a second.

nudge='[{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "taintmanager.dev/handed-back", "operator": "Exists"}}]'
nodes=$(kubectl "$@" get nodes -o jsonpath='{range .items[*]}{.metadata.name} {.spec.taints[*].effect}{"\n"}{end}')
status=0
for node in $(echo "$nodes" | awk '/NoExecute/ {print $1}'); do
  pods=$(kubectl "$@" get pods --all-namespaces --field-selector "spec.nodeName=$node" \
    -o jsonpath='{range .items[*]}{.metadata.namespace}/{.metadata.name} {end}')
  for pod in $pods; do
    kubectl "$@" patch pod --namespace "${pod%/*}" "${pod#*/}" --type json --patch "$nudge" || status=1
  done
done
exit $status
