import io

import pytest
from rich.console import Console

from kubesandbox import objects
from kubesandbox.audit import Request
from kubesandbox.board import Board
from kubesandbox.demo import judge


def pod(name, node, *, uid=None, conditions=(), **details):
    built = objects.pod(name, node, labels={"app": name.partition("-")[0]}, **details)
    built["metadata"]["uid"] = uid or name
    built["status"]["conditions"] += conditions
    return built


def write(user, verb, resource, response, at):
    return Request(user, verb, resource, "", "", objects.name_of(response), 200, at, at, "", None, response)


DOOMED, DATABASE = pod("web-old", "worker-1"), pod("db-0", "worker-1")
REPLACEMENTS = [pod(f"web-{number}", "worker-2") for number in range(6)]
TAINTED = objects.node("worker-1", taints=[objects.taint(objects.UNREACHABLE)])
TAINT = write("node-lifecycle", "patch", "nodes", TAINTED, 100)
DELETE = write("taint-manager", "delete", "pods", DOOMED, 108)


def database_gets(condition):
    marked = pod("db-0", "worker-1", conditions=[objects.condition(condition, "True")])
    return write("taint-manager", "patch", "pods", marked, 108)


HOLD = database_gets(objects.HELD)


def false_claims(requests=(TAINT, DELETE, HOLD), **changes):
    ending = {"node_now": objects.node("worker-1"), "pods_now": [*REPLACEMENTS, DATABASE]} | changes
    return [
        claim for claim, holds in judge(requests, doomed=[DOOMED], database=DATABASE, **ending).items() if not holds
    ]


def test_the_story_as_told_passes_every_check():
    assert false_claims() == []


@pytest.mark.parametrize(
    ("changes", "claim"),
    [
        ({"node_now": TAINTED}, "no taint is left"),
        ({"requests": [TAINT, HOLD]}, "no other pod"),
        ({"requests": [TAINT, HOLD, write("kube-controller-manager", "delete", "pods", DOOMED, 108)]}, "no other pod"),
        ({"requests": [TAINT, HOLD, DELETE, write("taint-manager", "delete", "pods", DATABASE, 109)]}, "no other pod"),
        ({"requests": [TAINT, HOLD, write("taint-manager", "delete", "pods", DOOMED, 107.9)]}, "none went before"),
        ({"requests": [TAINT, DELETE]}, "was held"),
        ({"requests": [TAINT, DELETE, HOLD, database_gets("DisruptionTarget")]}, "never marked"),
        ({"pods_now": [*REPLACEMENTS[1:], DATABASE]}, "Ready on the other nodes"),
        ({"pods_now": [*REPLACEMENTS, pod("db-0", "worker-1", uid="another")]}, "same pod"),
    ],
)
def test_each_way_of_going_wrong_fails_its_own_check(changes, claim):
    (failed,) = false_claims(**changes)

    assert claim in failed


def shown_on_a_terminal(*pods):
    screen = io.StringIO()
    board = Board(Console(file=screen, force_terminal=True, width=120, _environ={"TERM": "xterm"}))
    with board.showing():
        board.update([TAINTED], pods)
    return screen.getvalue()


def test_the_table_counts_down_a_timed_toleration_and_not_a_permanent_one():
    timed = pod("web-1", "worker-1", tolerations=[objects.toleration(objects.UNREACHABLE, 8)])
    permanent = pod("agent-1", "worker-1", tolerations=[{"operator": "Exists"}])

    assert "tolerates 8 s more" in shown_on_a_terminal(timed)
    assert "tolerat" not in shown_on_a_terminal(permanent)


def test_a_hooks_reason_stays_text():
    held = objects.condition(objects.HELD, "True") | {"message": "[blink]no\x1b]0;title\x07\nway"}

    assert "held: [blink]no ]0;title  way" in shown_on_a_terminal(pod("db-0", "worker-1", conditions=[held]))
