"""The same black-box scenarios, played against kube-controller-manager and against our controllers."""
