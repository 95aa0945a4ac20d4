"""`python -m kubesandbox.compare`: exits non-zero unless every row agrees with the built-in or differs by design."""

import sys
from collections import Counter
from collections.abc import Sequence

import click
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from kubesandbox.binaries import kubernetes_version, program
from kubesandbox.cli import prepare_for_a_cluster, run_command

_HEADERS = ("Row", "Rule", "Built-in", "Ours", "Verdict")


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--only", multiple=True, metavar="NAME[,NAME]", help="Play these rows or groups alone.")
@click.option("--list", "lists", is_flag=True, help="Name the groups and rows, and play nothing.")
@click.option("--lanes", type=click.IntRange(1), default=3, show_default=True, help="Control planes to run at once.")
@click.option("--markdown", is_flag=True, help="Print a Markdown table, as when not on a terminal.")
def compare(only: tuple[str, ...], lists: bool, lanes: int, markdown: bool) -> None:
    """Play the same scenarios against kube-controller-manager and against our controllers."""
    prepare_for_a_cluster()
    from kubesandbox.compare import runner
    from kubesandbox.compare.model import verdict
    from kubesandbox.compare.scene import BUILTIN, Seen

    acts = runner.select([name.strip() for names in only for name in names.split(",") if name.strip()])
    if lists:
        for act in acts:
            click.echo("\n".join([act.name, *(f"  {row.name:20}{row.rule}" for row in act.rows)]))
        return

    for name in ("etcd", "kube-apiserver"):  # Fetch them before a progress bar of our own takes the screen.
        program(name)
    programme = [(act, side) for act in acts for side in (BUILTIN, act.ours)]
    playing = runner.perform(programme, lanes=lanes)
    progress = track(playing, "Playing both sides", total=len(programme), console=Console(stderr=True))
    performances = {(each.act.name, each.side): each for each in progress}

    lines, verdicts = [], []
    for act in acts:
        sides = performances[act.name, BUILTIN], performances[act.name, act.ours]
        for row in act.rows:
            builtin, ours = outcomes = [side.outcomes[row.name] for side in sides]
            verdicts.append(verdict(differs=row.differs, builtin=builtin, ours=ours))
            texts = [each.text if isinstance(each, Seen) else repr(each) for each in outcomes]
            lines.append((row.name, row.rule, *texts, verdicts[-1].value))
        if not all(each.passes for each in verdicts[-len(act.rows) :]):
            click.echo(f"--- Our side's logs in {act.name}\n{sides[1].logs}", err=True)

    console = Console()
    if console.is_terminal and not markdown:
        console.print(_table(lines, [each.passes for each in verdicts]))
    else:
        for cells in (_HEADERS, ["---"] * len(_HEADERS), *lines):
            click.echo(f"| {' | '.join(cells)} |")
    counts = ", ".join(f"{count} {each.value}" for each, count in Counter(verdicts).most_common())
    click.echo(f"\nKubernetes {kubernetes_version()}: {counts}")
    sys.exit(0 if all(each.passes for each in verdicts) else 1)


def _table(lines: Sequence[Sequence[str]], passes: Sequence[bool]) -> Table:
    table = Table(box=box.HORIZONTALS, show_lines=True)
    for header in _HEADERS:
        table.add_column(header, overflow="fold")
    for (*cells, verdict), passed in zip(lines, passes, strict=True):
        table.add_row(
            *(Text(cell.replace("`", "")) for cell in cells), Text(verdict, "green" if passed else "bold red")
        )
    return table


if __name__ == "__main__":
    run_command(compare, "python -m kubesandbox.compare")
