import pytest

from kubesandbox.compare import runner
from kubesandbox.compare.model import Act, Verdict, verdict
from kubesandbox.compare.scene import OURS, Seen, timed
from kubesandbox.errors import SandboxError

KEPT, BROKEN = Seen("kept the rule", holds=True), Seen("broke the rule", holds=False)


@pytest.mark.timeout(400)
def test_our_controllers_keep_every_rule_alone_together_and_beside_the_built_ins():
    # One test, because the scenarios mostly wait, and can do that side by side.
    performances = list(runner.perform([(act, act.ours) for act in runner.ACTS], lanes=5))

    wrong = {}
    for each in performances:
        if rows := {name: seen for name, seen in each.outcomes.items() if not (isinstance(seen, Seen) and seen.holds)}:
            print(f"--- {each.act.name}\n{each.logs}")
            wrong |= rows
    assert wrong == {}
    assert {name for each in performances for name in each.outcomes} == {r.name for a in runner.ACTS for r in a.rows}


def test_a_row_does_not_pass_beside_a_controller_that_crashed(cluster):
    act = Act("crash", lambda scene: scene.cluster.run("controller", ["false"]).wait())
    act.row("stays", "The pod stays")(lambda scene, _: KEPT)

    outcome = runner.play(cluster, act, OURS).outcomes["stays"]

    assert "controller exited with 1" in str(outcome)


@pytest.mark.parametrize(
    ("differs", "builtin", "ours", "expected"),
    [
        (False, KEPT, KEPT, Verdict.SAME),
        (True, KEPT, KEPT, Verdict.SAME),
        (True, BROKEN, KEPT, Verdict.INTENDED),
        (False, BROKEN, KEPT, Verdict.UNINTENDED),
        (False, KEPT, BROKEN, Verdict.OURS_WRONG),
        (True, BROKEN, BROKEN, Verdict.OURS_WRONG),
        (True, TimeoutError(), KEPT, Verdict.BROKEN),
        (False, KEPT, TimeoutError(), Verdict.BROKEN),
    ],
)
def test_only_agreement_or_an_intended_difference_passes(differs, builtin, ours, expected):
    assert verdict(differs=differs, builtin=builtin, ours=ours) is expected
    assert expected.passes == (expected in (Verdict.SAME, Verdict.INTENDED))


@pytest.mark.parametrize(("at", "holds"), [(None, False), (15.999, False), (16, True), (23.9, True), (24, False)])
def test_a_time_may_be_late_within_the_slack_and_never_early(at, holds):
    assert timed("evicted", at, due=16, slack=8).holds is holds


def test_rows_are_picked_by_their_own_name_or_their_groups():
    picked = runner.select(["overflow", "evictor-restart"])

    assert [row.name for act in picked for row in act.rows] == ["overflow", "restart", "earlier-taint"]
    with pytest.raises(SandboxError, match="no row or group named 'overflwo'"):
        runner.select(["overflwo"])
