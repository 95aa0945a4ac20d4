apiVersion: v2
name: kube-taint-manager
description: Node lifecycle and taint eviction controllers, with a hook that can veto evictions
version: 0.1.0
appVersion: 0.1.0
