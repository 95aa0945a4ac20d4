"""The random pods and policies that both kinds of run play with. Every time in them is a few seconds, or for ever."""

from random import Random

from kubesandbox import objects
from kubesandbox.api import Json
from tests.oracle.rules import HEALTH, QUORUM, always_vetoes

FOREIGN = ("example.com/a", "example.com/b")
_SECONDS = (0, 1, 2, 3, 5, 8, 8, None, 18_446_744_074)
_DATABASES = {"podSelector": {"matchLabels": {"app": "db"}}}
_WEB = {"podSelector": {"matchLabels": {"app": "web"}}}
BY_LABEL: Json = {"match": _DATABASES, "groupByLabel": "cluster"}
POLICIES: tuple[Json, ...] = (
    {"action": "Hold", "priority": 9},
    {"action": "Hold", "match": _DATABASES},
    {"action": "Hold", "match": _WEB, "priority": 1},
    {"action": "Hold", "match": {"taintKeys": [FOREIGN[0]]}, "maxHold": "4s"},
    {"action": "Hold", "match": {"taintKeys": [objects.UNREACHABLE]}},
    {"action": "Evict", "match": _WEB},
    {"evictAfter": "6s", "match": _WEB | {"taintKeys": [FOREIGN[1], objects.NOT_READY]}},
    {"maxHold": "5s", "match": _WEB},
    BY_LABEL,
    BY_LABEL | {"groupByLabel": "cluster,shard"},
)


def pod(rng: Random, name: str, node: str | None) -> Json:
    """Those named `db-N` are one StatefulSet, in shards of three. A `pooler-N` has its labels but for `app`."""
    app, _, index = name.rpartition("-")
    is_member = app == "db"
    tolerations = [objects.toleration(key, rng.choice(_SECONDS)) for key in HEALTH]
    for key in FOREIGN:
        if rng.random() < (0.5 if is_member else 0.8):
            tolerations.append(objects.toleration(key, rng.choice(_SECONDS), value=rng.choice([None, None, "x"])))
    labels = {"app": app, "verdict": rng.choice(["approve"] * 5 + ["veto"])}
    if app in ("db", "pooler"):
        labels |= {"cluster": "pg", "shard": str(int(index) // 3)}
    owner = objects.owner("StatefulSet" if is_member else "ReplicaSet", app)
    return objects.pod(name, node, tolerations=tolerations, labels=labels, owner=owner)


def retimed(rng: Random, tolerations: list[Json]) -> list[Json]:
    """The same tolerations with other times, which is all that an edit may change."""
    bare = ({key: value for key, value in each.items() if key != "tolerationSeconds"} for each in tolerations)
    return [each if (time := rng.choice(_SECONDS)) is None else each | {"tolerationSeconds": time} for each in bare]


def approves(labels: Json, annotations: Json, ready_members: int | None) -> bool:
    """What the hook thinks, when it works."""
    return not always_vetoes(labels, annotations) and (ready_members is None or ready_members >= QUORUM)
