"""Builders and readers for the tests of policies."""

from pathlib import Path

import yaml

from kubesandbox import objects
from kubesandbox.waiting import wait_for
from taintmanager.policy.crd import definition

MANIFESTS = Path(__file__).parents[2] / "manifests"
BROKEN = "example.com/broken"
HELD = "taintmanager.dev/EvictionHeld"


def policy(name, *, app=None, **spec):
    """`app` is short for a match of the pods with that `app` label."""
    if app:
        spec["match"] = {"podSelector": {"matchLabels": {"app": app}}, **spec.get("match", {})}
    return {
        "apiVersion": "taintmanager.dev/v1alpha1",
        "kind": "EvictionPolicy",
        "metadata": {"name": name},
        "spec": spec,
    }


def sample(name):
    return list(yaml.safe_load_all((MANIFESTS / "samples" / f"{name}.yaml").read_text()))


def install(cluster, *policies):
    cluster.create(definition())
    return [cluster.create(each) for each in policies]


def start(cluster, *flags, **options):
    """A taint-manager that acts at once, on any number of nodes."""
    unbraked = ("--leader-elect=false", "--settle-period=0s", "--fast-eviction-fraction=1")
    return cluster.start("taint-manager", *unbraked, *flags, **options).wait_ready()


def secret(name, data, namespace="kube-system", *, hosts="127.0.0.1"):
    annotations = {} if hosts is None else {"taintmanager.dev/hook-hosts": hosts}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "stringData": data,
    }


def budget(name, app, *, healthy, desired, **spec):
    """With the status that the disruption controller would give it."""
    counts = {"currentHealthy": healthy, "desiredHealthy": desired, "expectedPods": max(healthy, desired)}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"minAvailable": desired, "selector": {"matchLabels": {"app": app}}, **spec},
        "status": {"observedGeneration": 1, "disruptionsAllowed": max(0, healthy - desired), **counts},
    }


def wait_held(cluster, name, reason, saying="", namespace="default"):
    """The message of the pod's condition, once it gives this reason."""

    def held():
        pod = cluster.pod(name, namespace)
        assert not objects.is_terminating(pod), f"{name} was evicted"
        condition = objects.condition_of(pod, HELD) or {}
        return condition.get("reason") == reason and saying in condition["message"] and condition["message"]

    return wait_for(held, f"{name} to be held with {reason} {saying}", timeout=60)


def wait_survivors(cluster, *names, namespace=None):
    wait_for(lambda: cluster.surviving_pods(namespace) <= set(names), f"only {names} to be left", timeout=60)
    assert cluster.surviving_pods(namespace) == set(names)


def status(cluster, name):
    """A policy's status, with each condition's status under its type."""
    stored = cluster.api.get("evictionpolicies", name).get("status", {})
    return stored | {each["type"]: each["status"] for each in stored.get("conditions", [])}


def wait_status(cluster, name, **wanted):
    wait_for(lambda: wanted.items() <= status(cluster, name).items(), f"{name} to show {wanted}", timeout=60)
    return cluster.api.get("evictionpolicies", name)
