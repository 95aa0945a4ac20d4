import pytest

from kubeloop.objects import UNREACHABLE, Taint
from taintmanager.commands import arguments
from taintmanager.commands.checks.builtin import k3s_arguments, runs_evictor


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("db-0", (None, "db-0")),
        (" shop/db-0\n", ("shop", "db-0")),
        ("pod/db-0", (None, "db-0")),
        ("pods/db.example-0", (None, "db.example-0")),
    ],
)
def test_a_pod_is_named_as_for_kubectl(text, expected):
    assert arguments.pod_name(text) == expected


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("example.com/broken", "example.com/broken", ""),
        ("example.com/broken=disk", "example.com/broken", "disk"),
        ("broken=:NoExecute", "broken", ""),
        ("broken=disk:noexecute", "broken", "disk"),
        ("unreachable", UNREACHABLE, ""),
    ],
)
def test_a_taint_is_written_as_for_kubectl(text, key, value):
    assert arguments.taint(text) == Taint(key, value, "NoExecute")


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (arguments.taint, "broken:NoSchedule", "only the effect NoExecute"),
        (arguments.taint, "broken:NoExecute-", "not a taint to add"),
        (arguments.pod_name, "a/b/c", "NAMESPACE/NAME"),
        (arguments.pod_name, "db-0,spec.nodeName=a", "NAMESPACE/NAME"),
        (arguments.node_name, "../secrets", "not a node's name"),
    ],
)
def test_anything_else_is_refused_with_its_cause(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("line", "runs"),
    [
        ("kube-controller-manager", True),
        ("--controllers=*,bootstrapsigner", True),
        ("--controllers=*,-taint-eviction-controller", False),
        ("--controllers *,-taint-eviction-controller", False),
        ("--controllers=* --controllers=-taint-eviction-controller", False),
        ("--controllers=deployment-controller", False),
        ("--controllers=taint-eviction-controller", True),
        ("--controllers=*,-node-lifecycle-controller", True),
        ("--controllers=*,-taint-eviction-controller --feature-gates=SeparateTaintEvictionController=false", True),
    ],
)
def test_the_controller_managers_flags_say_whether_it_evicts(line, runs):
    assert runs_evictor(line.split()) is runs


def test_a_k3s_server_passes_its_flags_on_and_an_agent_has_none():
    off = ["--kube-controller-manager-arg", "controllers=*,-taint-eviction-controller"]

    assert runs_evictor(k3s_arguments(["server"]))
    assert not runs_evictor(k3s_arguments(["server", *off]))
    assert k3s_arguments(["agent", *off]) is None
