"""Today's node-lifecycle knows the taints that 226a55b's rules added, and its command reads the old report."""

from kubesandbox import objects
from kubesandbox.cluster import executable
from kubesandbox.waiting import wait_for
from tests.upgrade.support import RULES, Fixture, command, differences, start


def test_an_old_annotation_lets_the_rules_remove_their_own_taints_and_no_others(cluster):
    old = Fixture("226a55b", "rules")
    old.load_into_cluster(cluster)
    start(cluster, "node-lifecycle", "--rules-only", f"--rules={cluster.workspace.new_file('rules', '.yaml', RULES)}")

    status = {"conditions": [objects.node_condition("KernelDeadlock", "False")]}
    cluster.api.patch("nodes", "mended", {"status": status}, subresource="status", kind="strategic")

    wait_for(lambda: "annotations" not in cluster.node("mended")["metadata"], "the annotation to go")
    assert cluster.node("mended")["spec"]["taints"] == old.items("Node")["healthy"]["spec"]["taints"]
    for name in ("deadlocked", "manual"):
        now, before = cluster.node(name), old.items("Node")[name]
        assert now["spec"]["taints"] == before["spec"]["taints"]
        assert now["metadata"].get("annotations") == before["metadata"].get("annotations")


def test_status_shows_an_old_leaders_report_as_the_old_command_did(cluster):
    old = Fixture("226a55b", "rules")
    old.load_into_cluster(cluster)

    assert differences(old["status"], command(cluster, executable("node-lifecycle"), "status")) == []
