"""`python -m tests.chaos`: exits non-zero on any violation, or if too little happened to judge."""

import secrets
import sys

import click
import httpx

from kubeloop.durations import parse_duration
from kubesandbox.api import ApiError
from kubesandbox.binaries import kubernetes_version
from kubesandbox.cli import prepare_for_a_cluster, run_command
from kubesandbox.errors import SandboxError
from tests.chaos.environment import environment
from tests.chaos.rounds import Rounds, shortfalls


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--duration",
    "seconds",
    type=parse_duration,
    default="10m",
    show_default=True,
    metavar="DURATION",
    help="When to stop dealing faults. The first round, of about a minute, is always played in full.",
)
@click.option("--seed", type=click.IntRange(0), help="Picks the faults and the changes. Default: a random one.")
def chaos(seconds: float, seed: int | None) -> None:
    """Break a real control plane under two replicas of each controller, and judge what they do."""
    prepare_for_a_cluster()
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    click.echo(f"Kubernetes {kubernetes_version()}, seed {seed}")
    with environment() as env:
        rounds = Rounds(env, seed)
        try:
            problems = [f"at {each.at:.3f}, {each}" for each in rounds.play(seconds, click.echo)]
            totals = env.counts + env.record().totals()
        except (SandboxError, TimeoutError, ApiError, httpx.TransportError) as error:
            problems = [f"the run broke off: {error}"]
        else:
            click.echo("\n".join(f"{count:8}  {kind}" for kind, count in sorted(totals.items())))
            too_few = shortfalls(totals, rounds.faults.kinds, seconds)
            problems = problems or [f"too little happened to judge: {each}" for each in too_few]
        if problems:
            click.echo("\n".join(problems), err=True)
            sys.exit(f"Seed {seed} failed. The evidence is in {env.keep_evidence()}")
    click.echo("No wrong and no missed eviction.")


if __name__ == "__main__":
    run_command(chaos, "python -m tests.chaos")
