"""What people and other controllers do to a cluster while it breaks."""

import time
from contextlib import suppress
from random import Random

import httpx

from kubesandbox import objects
from kubesandbox.api import ApiError
from tests.chaos.stage import NODES, SPARE, Stage
from tests.oracle import generators

_PODS = tuple(f"{app}-{index}" for app, count in (("db", 4), ("pooler", 2), ("web", 20)) for index in range(count))


class Churn:
    def __init__(self, stage: Stage, dice: Random) -> None:
        self._stage = stage
        self._cluster = stage.cluster
        self._api = stage.cluster.api
        self._dice = dice

    def step(self) -> None:
        moves = {self._taint: 5, self._untaint: 4, self._edit: 2, self._replace: 2, self.refill: 5, self._legislate: 1}
        # A change that a recovering server refuses is no loss: the oracle reads what really happened.
        with suppress(ApiError, httpx.TransportError):
            self._dice.choices(list(moves), list(moves.values()))[0]()

    def refill(self) -> None:
        present = {objects.name_of(pod) for pod in self._api.items("pods")}
        for name in _PODS:
            if name not in present:
                self._create(name)

    def _create(self, name: str) -> None:
        node = self._dice.choice([*NODES, SPARE])
        self._stage.tell(f"create {name} on {node}", "pods")
        self._api.create(generators.pod(self._dice, name, node))

    def _taint(self) -> None:
        dice = self._dice
        node, key, value = dice.choice(NODES), dice.choice(generators.FOREIGN), dice.choice(["", "", "x"])
        self._stage.tell(f"taint {node} with {key}={value}", "taints")
        self._cluster.taint(node, key, value, time_added=dice.choice([None, None, time.time(), time.time() - 3600]))

    def _untaint(self) -> None:
        node, review = self._dice.choice(NODES), self._stage.last_review
        if self._dice.random() < 0.5 and review:
            node = review["node"]["name"]
        self._stage.tell(f"untaint {node}")
        self._cluster.edit_taints(
            node, lambda taints: [each for each in taints if each["key"] not in generators.FOREIGN]
        )

    def _edit(self) -> None:
        name = self._dice.choice(_PODS)
        tolerations = generators.retimed(self._dice, self._cluster.pod(name)["spec"]["tolerations"])
        self._stage.tell(f"edit the tolerations of {name}", "edits")
        self._api.patch("pods", name, {"spec": {"tolerations": tolerations}})

    def _replace(self) -> None:
        name, review = self._dice.choice(_PODS), self._stage.last_review
        if self._dice.random() < 0.5 and review:
            name = review["pod"]["name"]
        self._stage.tell(f"replace {name}", "same-name pods")
        self._api.delete("pods", name, gracePeriodSeconds=0)
        self._create(name)

    def _legislate(self) -> None:
        name, spec = self._dice.choice(["first", "second"]), self._dice.choice(generators.POLICIES)
        was_present = self._api.delete("evictionpolicies", name) is not None
        self._stage.tell(f"remove policy {name}" if was_present else f"add policy {name}: {spec}", "policy changes")
        if not was_present:
            kind = {"apiVersion": "taintmanager.dev/v1alpha1", "kind": "EvictionPolicy"}
            self._api.create(kind | {"metadata": {"name": name}, "spec": spec})
