import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubesandbox.binaries import kubernetes_version
from kubesandbox.errors import SandboxError
from tests.compare import __main__ as command
from tests.compare import catalogue, runner
from tests.compare.differences import INTENDED
from tests.compare.model import Difference, Group, Verdict, verdict
from tests.compare.scenario import BUILTIN, OURS, Observation, timed

KEPT, BROKEN = Observation("evicted at 3.0 s", holds=True), Observation("still there", holds=False)
KNOWN = Difference("still there", "It forgets")


def test_each_controller_works_beside_the_other_built_in_and_a_real_fault_fails_its_row():
    # One test, because the scenarios mostly wait, and can do that side by side.
    tainter, together = catalogue.select(["clock-step", "our-tainter", "our-evictor"])
    runs = [*((group, group.ours) for group in together.groups), (tainter.groups[0], BUILTIN)]

    outcomes, logs = {}, {}
    for each in runner.play_all(runs, control_planes=3):
        print(f"--- {each.group.name}\n{each.logs}")
        outcomes |= each.outcomes
        logs[each.group.name] = each.logs

    # As docs/install.md warns, that version's evictor cannot work without the built-in tainter.
    stands_alone = not kubernetes_version().startswith("1.29.")
    assert ("Index with name spec.nodeName does not exist" not in logs["our-tainter"]) == stands_alone
    holding = {name: getattr(seen, "holds", seen) for name, seen in outcomes.items()}
    assert holding == {"our-tainter": stands_alone, "our-evictor": True, "clock-step": False}, outcomes
    assert re.fullmatch(INTENDED["clock-step"].symptom, outcomes["clock-step"].text)


def test_a_row_does_not_pass_beside_a_controller_that_crashed(cluster):
    group = Group("crash", lambda scenario: scenario.cluster.run("controller", ["false"]).wait())
    group.row("stays", "The pod stays")(lambda scenario, _: KEPT)

    outcome = runner.play(cluster, group, OURS).outcomes["stays"]

    assert "controller exited with 1" in str(outcome)


@pytest.mark.parametrize(
    ("intended", "builtin", "ours", "expected"),
    [
        (None, KEPT, Observation("evicted at 3.2 s", holds=True), Verdict.SAME),
        (KNOWN, KEPT, KEPT, Verdict.SAME),
        (KNOWN, BROKEN, KEPT, Verdict.INTENDED),
        (None, BROKEN, KEPT, Verdict.UNEXPLAINED),
        (KNOWN, Observation("evicted at 0.1 s", holds=False), KEPT, Verdict.UNEXPLAINED),
        (None, Observation("grace 17 s", holds=True), Observation("grace 30 s", holds=True), Verdict.UNEXPLAINED),
        (None, KEPT, BROKEN, Verdict.OURS_WRONG),
        (KNOWN, BROKEN, BROKEN, Verdict.OURS_WRONG),
        (KNOWN, TimeoutError(), KEPT, Verdict.BROKEN),
        (None, KEPT, TimeoutError(), Verdict.BROKEN),
    ],
)
def test_only_agreement_or_the_very_difference_that_is_intended_passes(intended, builtin, ours, expected):
    assert verdict(intended=intended, builtin=builtin, ours=ours) is expected
    assert expected.passes == (expected in (Verdict.SAME, Verdict.INTENDED))


@pytest.mark.parametrize(("at", "holds"), [(None, False), (15.999, False), (16, True), (23.9, True), (24, False)])
def test_a_time_may_be_late_within_the_slack_and_never_early(at, holds):
    assert timed("evicted", at, due=16, slack=8).holds is holds


def test_rows_are_picked_by_their_own_name_or_their_groups_or_their_chapters():
    picked = catalogue.select(["overflow", "evictor-restart", "tainter-faults"])

    names = [row.name for chapter in picked for group in chapter.groups for row in group.rows]
    assert names == ["overflow", "restart", "earlier-taint", "tainter-restart", "tainter-stall"]
    with pytest.raises(SandboxError, match="row named 'overflwo'"):
        catalogue.select(["overflwo"])


def test_the_page_has_each_row_once_with_its_present_rule_and_reason():
    page = (Path(__file__).parents[2] / "docs/compare.md").read_text()
    results = page[page.index("\n## Results") :]

    assert re.findall(r"^\| ([a-z][a-z-]*) \| (.*?) \|", results, re.MULTILINE) == [
        (row.name, row.rule) for row in catalogue.ROWS
    ]
    assert len({row.name for row in catalogue.ROWS}) == len(catalogue.ROWS)
    assert INTENDED.keys() <= {row.name for row in catalogue.ROWS}
    for name, reason in re.findall(r"^\| (\S+) \|.*\| intended: (.*) \|$", results, re.MULTILINE):
        assert reason == INTENDED[name].reason


PAGE = "# Title\n\n### Tainting while things break\n\nold\n\n### Both at once\n\nkept\n"


@pytest.fixture
def page(tmp_path):
    (path := tmp_path / "page.md").write_text(PAGE)
    return path


@pytest.fixture
def compare(monkeypatch):
    """The command, with every row giving one result on the built-in's side and `KEPT` on ours."""

    def run(*arguments, builtin=KEPT):
        def play_all(runs, control_planes):
            for group, side in runs:
                seen = builtin if side == BUILTIN else KEPT
                yield runner.GroupResult(group, side, {row.name: seen for row in group.rows}, "last words")

        monkeypatch.setattr(runner, "play_all", play_all)
        monkeypatch.setattr(command, "prepare_for_a_cluster", lambda: None)
        return CliRunner().invoke(command.compare, list(map(str, arguments)))

    return run


def test_an_intended_difference_passes_and_gives_its_reason(compare):
    done = compare("--only", "refused", builtin=Observation("still there at 25 s", holds=False))

    assert done.exit_code == 0
    assert f"| still there at 25 s | evicted at 3.0 s | intended: {INTENDED['refused'].reason} |" in done.stdout


def test_an_unexplained_difference_fails_with_logs_and_leaves_the_page_alone(compare, page):
    done = compare("--only", "tainter-faults", "--write", page, builtin=Observation("a|b", holds=False))

    assert done.exit_code == 1
    assert r"| a\|b | evicted at 3.0 s | UNEXPLAINED DIFFERENCE |" in done.stdout
    assert "last words" in done.stderr
    assert "--only tainter-restart,tainter-stall" in done.stderr
    assert page.read_text() == PAGE


@pytest.mark.parametrize(("chapter", "untouched"), [("tainter-faults", "kept"), ("together", "old")])
def test_write_replaces_the_chapter_that_was_played_and_nothing_else(compare, page, chapter, untouched):
    done = compare("--only", chapter, "--write", page)
    once = page.read_text()
    compare("--only", chapter, "--write", page)

    assert done.stdout.partition("\nIn all")[0] in once
    assert {"kept", "old"} & set(once.splitlines()) == {untouched}
    assert page.read_text() == once


def test_write_refuses_part_of_a_table_and_a_page_without_its_heading(compare, page):
    assert "use --only tainter-faults" in compare("--only", "tainter-stall", "--write", page).stderr
    assert "no heading '### Evicting'" in str(compare("--write", page).exception)
    assert page.read_text() == PAGE
