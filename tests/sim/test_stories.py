import pytest

from tests.sim.mutants import MUTANTS, SCRIPTED_MUTANTS
from tests.sim.story import play
from tests.sim.themes import THEMES, theme_of

SEEDS, BATCH = 300, 20
MOST_STORIES_TO_CATCH = 1500


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_no_story_has_a_wrong_or_a_missed_eviction(first):
    outcomes = [play(seed) for seed in range(first, first + BATCH)]

    for outcome in outcomes:
        assert not outcome.violations, f"python -m tests.sim --first {outcome.seed} --verbose\n{outcome}"
    assert sum(outcome.counts["evictions"] for outcome in outcomes) >= BATCH / 2


def test_a_seed_always_tells_the_same_story():
    assert str(play(10, verbose=True)) == str(play(10, verbose=True))


@pytest.mark.parametrize("name", MUTANTS)
def test_taking_a_safeguard_out_is_caught(name):
    mutant = MUTANTS[name]
    seeds = range(mutant.seed, mutant.seed + MOST_STORIES_TO_CATCH * len(THEMES), len(THEMES))

    with mutant.applied():
        caught = next((seed for seed in seeds if mutant.kinds & {each.kind for each in play(seed).violations}), None)

    assert caught is not None, f"no story of the theme {theme_of(mutant.seed).name!r} noticed"
    assert play(caught).violations == []


@pytest.mark.parametrize("name", SCRIPTED_MUTANTS)
def test_taking_out_a_safeguard_that_no_story_reaches_fails_its_test(name, pytestconfig):
    mutant = SCRIPTED_MUTANTS[name]
    arguments = [f"{pytestconfig.rootpath}/{mutant.test}", "--exitfirst", "--tb=no", "-p", "no:cacheprovider"]

    with mutant.applied():
        assert pytest.main(arguments) == pytest.ExitCode.TESTS_FAILED
    assert pytest.main(arguments) == pytest.ExitCode.OK
