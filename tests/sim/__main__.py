"""python -m tests.sim --seeds N [--first K] [--jobs J]"""

import contextlib
import functools
import gc
import multiprocessing
import os
import sys
import time
from collections import Counter

import click

from tests.sim.mutants import MUTANTS
from tests.sim.story import play


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=1, help="How many.")
@click.option("--first", type=click.IntRange(0), default=0, help="The first seed.")
@click.option("--jobs", type=click.IntRange(1), default=os.cpu_count(), help="Processes. Default: one for each core.")
@click.option("--stories", type=click.IntRange(0), default=1, help="How many failures to tell in full.")
@click.option("--verbose", is_flag=True, help="Tell every story, with the controllers' logs and requests.")
@click.option("--without", type=click.Choice(list(MUTANTS)), help="Take a safeguard out, and stop at a failure.")
def main(seeds, first, jobs, stories, verbose, without):
    """Play seeded stories of both controllers, and judge each one. Exits with 1 if any fails."""
    started, counts, failed = time.monotonic(), Counter(), []
    gc.freeze()
    gc.set_threshold(200_000)  # A story is garbage all at once, and there is little to find before it ends.
    with contextlib.ExitStack() as stack:
        if without:
            stack.enter_context(MUTANTS[without].applied())
        each = map
        if min(jobs, seeds) > 1:
            each = stack.enter_context(multiprocessing.get_context("fork").Pool(min(jobs, seeds))).imap
        for outcome in each(functools.partial(play, verbose=verbose), range(first, first + seeds)):
            counts += outcome.counts + Counter(seeds=1)
            failed += [outcome.seed] * bool(outcome.violations)
            if verbose or outcome.violations:
                print(outcome if verbose or len(failed) <= stories else outcome.heading, flush=True)
            if failed and without:
                break
    played = counts.pop("seeds")
    print("\n".join(f"{count:8}  {kind}" for kind, count in sorted(counts.items())))
    print(f"{len(failed)} of {played} seeds failed, in {time.monotonic() - started:.0f}s")
    if failed:
        sys.exit(
            f"to see more: python -m tests.sim --first {failed[0]} --verbose" + f" --without {without}" * bool(without)
        )


if __name__ == "__main__":
    main()
