"""A node dies and returns. The outcome is judged from the API server's objects and audit log alone."""

import time
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from kubesandbox import objects, workload
from kubesandbox.api import Json
from kubesandbox.audit import KUBELET_USER, Request
from kubesandbox.board import Board
from kubesandbox.playground import DATABASE_NODE, GRACE_SECONDS, TOLERATION_SECONDS, Playground, playground
from kubesandbox.remote import set_power
from kubesandbox.waiting import wait_for

_READING_SECONDS = 2
_HOLDING_SECONDS = 5


def run(console: Console) -> bool:
    """Play the story and print the checks. Returns whether all of them passed."""
    board = Board(console)
    with playground(board.say) as running:
        (database,) = running.serving("db")
        doomed = [pod for pod in running.serving("web") if pod["spec"]["nodeName"] == DATABASE_NODE]
        with board.showing():
            _play(running, board, doomed, pause=_READING_SECONDS if console.is_terminal else 0)
        cluster = running.cluster
        checks = judge(
            cluster.audit(),
            doomed=doomed,
            database=database,
            node_now=cluster.node(DATABASE_NODE),
            pods_now=cluster.api.items("pods", workload.NAMESPACE),
        )
    console.print("\nChecked against the API server:")
    for claim, holds in checks.items():
        mark = ("  ok      ", "green") if holds else ("  FAILED  ", "bold red")
        console.print(Text.assemble(mark, claim), soft_wrap=True)
    return all(checks.values())


def _play(running: Playground, board: Board, doomed: Sequence[Json], *, pause: float) -> None:
    def until(condition: Callable[[], object], what: str) -> None:
        def met() -> object:
            running.require_running()
            result = condition()
            board.update(running.nodes.items(), running.pods.items())
            return result

        wait_for(met, what, timeout=60, interval=0.1)

    def linger(seconds: float) -> None:
        end = time.monotonic() + seconds
        until(lambda: time.monotonic() >= end, "a pause to end")

    def node() -> Json:
        return next(each for each in running.nodes.items() if objects.name_of(each) == DATABASE_NODE)

    def database_is_held() -> bool:
        return any(objects.status_of(pod, objects.HELD) == "True" for pod in running.pods.items())

    def are_replaced() -> bool:
        elsewhere = [pod for pod in running.serving("web") if pod["spec"]["nodeName"] != DATABASE_NODE]
        return len(elsewhere) == workload.WEB_REPLICAS

    linger(pause)
    board.say(f"{DATABASE_NODE} dies, with {len(doomed)} web pods and the database's only disk")
    set_power(running.cluster.api, DATABASE_NODE, on=False)
    until(lambda: objects.taint_keys(node()), "node-lifecycle to taint the node")
    board.say(f"node-lifecycle taints it after {GRACE_SECONDS} s of silence; pods tolerate {TOLERATION_SECONDS} s")
    until(are_replaced, "the web pods to be evicted and replaced")
    board.say("taint-manager evicts the web pods, and they are replaced on live nodes")
    until(database_is_held, "the hook to veto the database's eviction")
    board.say(f"The hook vetoes the database's eviction, so {workload.DATABASE_POD} waits for its node")
    linger(_HOLDING_SECONDS)
    board.say(f"{DATABASE_NODE} comes back")
    set_power(running.cluster.api, DATABASE_NODE, on=True)
    until(lambda: not node()["spec"].get("taints"), "node-lifecycle to remove its taints")
    until(lambda: running.serving("db") and not database_is_held(), "the database to be Ready and released")
    until(lambda: not any(map(objects.is_terminating, running.pods.items())), "the evicted pods to go")


def judge(
    requests: Sequence[Request], *, doomed: Sequence[Json], database: Json, node_now: Json, pods_now: Sequence[Json]
) -> dict[str, bool]:
    """Each claim of the story, and whether it is true."""
    writes = [(each, each.response) for each in requests if each.succeeded and each.response]
    tainting = next(
        (each for each, node in writes if each.resource == "nodes" and objects.UNREACHABLE in objects.taint_keys(node)),
        None,
    )
    deletes = [
        each for each, _ in writes if (each.verb, each.resource) == ("delete", "pods") and each.user != KUBELET_USER
    ]
    database_versions = [pod for _, pod in writes if pod["metadata"].get("uid") == objects.uid_of(database)]
    ready = [pod for pod in pods_now if objects.status_of(pod, "Ready") == "True" and not objects.is_terminating(pod)]
    web_nodes = [pod["spec"]["nodeName"] for pod in ready if pod["metadata"]["labels"]["app"] == "web"]
    return {
        f"node-lifecycle tainted {DATABASE_NODE}, and no taint is left": (
            tainting is not None
            and (tainting.user, tainting.name) == ("node-lifecycle", DATABASE_NODE)
            and not node_now["spec"].get("taints")
        ),
        f"taint-manager deleted the {len(doomed)} web pods on it, and no other pod": (
            bool(doomed)
            and {(each.user, each.name) for each in deletes}
            == {("taint-manager", objects.name_of(pod)) for pod in doomed}
        ),
        f"none went before its {TOLERATION_SECONDS} s were over": (
            tainting is not None
            and all(each.received_at >= tainting.received_at + TOLERATION_SECONDS for each in deletes)
        ),
        f"{workload.WEB_REPLICAS} web pods are Ready on the other nodes": (
            len(web_nodes) == workload.WEB_REPLICAS and DATABASE_NODE not in web_nodes
        ),
        f"{workload.DATABASE_POD} was held, and never marked for eviction": (
            any(objects.status_of(pod, objects.HELD) == "True" for pod in database_versions)
            and not any(objects.condition_of(pod, "DisruptionTarget") for pod in database_versions)
        ),
        f"{workload.DATABASE_POD} is the same pod as before, and Ready": (
            objects.uid_of(database) in map(objects.uid_of, ready)
        ),
    }
