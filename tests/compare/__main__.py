"""`python -m tests.compare`: exits non-zero unless every row agrees with the built-in or differs as intended."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click
from rich.console import Console

from kubesandbox.cli import prepare_for_a_cluster, run_command
from tests.compare import catalogue, report, sides
from tests.compare.model import Chapter


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--only", multiple=True, metavar="NAME[,NAME]", help="Play these chapters, groups or rows alone.")
@click.option("--list", "lists", is_flag=True, help="Name the chapters, groups and rows, and play nothing.")
@click.option(
    "--control-planes",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="Control planes to run at once.",
)
@click.option("--markdown", is_flag=True, help="Print Markdown, as when not on a terminal.")
@click.option(
    "--write",
    "page",
    type=click.Path(exists=True, dir_okay=False, writable=True, path_type=Path),
    help="Also put each chapter's table under its heading in this Markdown page, if every row passes.",
)
def compare(only: tuple[str, ...], lists: bool, control_planes: int, markdown: bool, page: Path | None) -> None:
    """Play the same scenarios against kube-controller-manager and against our controllers."""
    prepare_for_a_cluster()
    chapters = catalogue.select([name.strip() for names in only for name in names.split(",") if name.strip()])
    if lists:
        _list(chapters)
        return
    if page:
        for chapter in chapters:  # Refuse now, not after minutes of playing.
            if chapter not in catalogue.CHAPTERS:
                raise click.UsageError(f"--write replaces whole tables: use --only {chapter.name}")
            report.with_section(page.read_text(), chapter, "")

    results = sides.play(chapters, control_planes=control_planes)

    console = Console()
    for chapter, lines in results:
        if console.is_terminal and not markdown:
            console.print(report.table(chapter, lines))
        else:
            click.echo(report.markdown(chapter, lines))
    everything = [line for _, lines in results for line in lines]
    click.echo(f"In all, on {report.summary(everything)}")
    if failed := [line.name for line in everything if not line.verdict.passes]:
        click.echo(f"To play the failed rows again: --only {','.join(failed)}", err=True)
        sys.exit(1)
    if page:
        for chapter, lines in results:
            page.write_text(report.with_section(page.read_text(), chapter, report.markdown(chapter, lines)))


def _list(chapters: Sequence[Chapter]) -> None:
    for chapter in chapters:
        click.echo(chapter.name)
        for group in chapter.groups:
            click.echo("\n".join([f"  {group.name}", *(f"    {row.name:20}{row.rule}" for row in group.rows)]))


if __name__ == "__main__":
    run_command(compare, "python -m tests.compare")
