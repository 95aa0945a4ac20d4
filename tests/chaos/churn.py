"""Random changes to pods, taints and policies, as people and other controllers would make during the faults."""

import time
from contextlib import suppress
from random import Random

import httpx

from kubesandbox import objects
from kubesandbox.api import ApiError
from tests.chaos.environment import NODES, SPARE, Environment
from tests.oracle import generators

_PODS = tuple(f"{app}-{index}" for app, count in (("db", 4), ("pooler", 2), ("web", 20)) for index in range(count))


class Churn:
    def __init__(self, env: Environment, rng: Random) -> None:
        self._env = env
        self._cluster = env.cluster
        self._api = env.cluster.api
        self._rng = rng

    def step(self) -> None:
        moves = {
            self._taint: 5,
            self._untaint: 4,
            self._edit: 2,
            self._replace: 2,
            self.refill: 5,
            self._change_policy: 1,
        }
        # A recovering API server may refuse the change. That is harmless, since the oracle reads etcd's history.
        with suppress(ApiError, httpx.TransportError):
            self._rng.choices(list(moves), list(moves.values()))[0]()

    def refill(self) -> None:
        present = {objects.name_of(pod) for pod in self._api.items("pods")}
        for name in _PODS:
            if name not in present:
                self._create(name)

    def _create(self, name: str) -> None:
        node = self._rng.choice([*NODES, SPARE])
        self._env.log(f"create {name} on {node}", "pods")
        self._api.create(generators.pod(self._rng, name, node))

    def _taint(self) -> None:
        rng = self._rng
        node, key, value = rng.choice(NODES), rng.choice(generators.FOREIGN), rng.choice(["", "", "x"])
        self._env.log(f"taint {node} with {key}={value}", "taints")
        self._cluster.taint(node, key, value, time_added=rng.choice([None, None, time.time(), time.time() - 3600]))

    def _untaint(self) -> None:
        node, review = self._rng.choice(NODES), self._env.last_review
        if self._rng.random() < 0.5 and review:
            node = review["node"]["name"]
        self._env.log(f"untaint {node}")
        self._cluster.edit_taints(
            node, lambda taints: [each for each in taints if each["key"] not in generators.FOREIGN]
        )

    def _edit(self) -> None:
        name = self._rng.choice(_PODS)
        tolerations = generators.retimed(self._rng, self._cluster.pod(name)["spec"]["tolerations"])
        self._env.log(f"edit the tolerations of {name}", "edits")
        self._api.patch("pods", name, {"spec": {"tolerations": tolerations}})

    def _replace(self) -> None:
        name, review = self._rng.choice(_PODS), self._env.last_review
        if self._rng.random() < 0.5 and review:
            name = review["pod"]["name"]
        self._env.log(f"replace {name}", "same-name pods")
        self._api.delete("pods", name, gracePeriodSeconds=0)
        self._create(name)

    def _change_policy(self) -> None:
        name, spec = self._rng.choice(["first", "second"]), self._rng.choice(generators.POLICIES)
        was_present = self._api.delete("evictionpolicies", name) is not None
        self._env.log(f"remove policy {name}" if was_present else f"add policy {name}: {spec}", "policy changes")
        if not was_present:
            self._api.create(objects.policy(name, spec))
