"""What every benchmark shows and leaves behind: a progress bar, Markdown on standard output, and files."""

import json
import math
import os
import platform
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click
import psutil
from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn

from kubesandbox.binaries import kubernetes_version

F = TypeVar("F", bound=Callable[..., Any])


class Check(NamedTuple):
    claim: str
    seen: str
    holds: bool


class Steps(Progress):
    """A progress bar on a terminal, and elsewhere a line for each step."""

    def __init__(self, total: int) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), "{task.completed}/{task.total}", TimeElapsedColumn(), "{task.description}"
        super().__init__(*columns, console=console, transient=True, refresh_per_second=1)
        self._task = self.add_task("", total=total, completed=-1)

    def begin(self, what: str) -> None:
        self.update(self._task, advance=1, description=what)
        if not self.console.is_terminal:
            self.console.print(f"{self.tasks[0].elapsed:4.0f} s  {what}")


def output_option(command: F) -> F:
    def made(_context: click.Context, _option: click.Parameter, folder: Path) -> Path:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise click.BadParameter(str(error)) from error
        return folder

    kind = click.Path(file_okay=False, writable=True, path_type=Path)
    return click.option("--output", type=kind, default="build/benchmarks", callback=made, help="For results.")(command)


def machine() -> str:
    cores, gigabytes = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    software = f"Kubernetes {kubernetes_version()}, Python {platform.python_version()}"
    return f"{software}, {cores} {platform.machine()} cores, {gigabytes:.0f} GB"


def figure(value: float | None, unit: str = "") -> str:
    """Three significant digits, or all those before the point."""
    if value is None:
        return ""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f} {unit}".rstrip()


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def save(stem: Path, paragraphs: Iterable[str], results: Mapping[str, object], checks: Sequence[Check] = ()) -> None:
    if checks:
        verdicts = [(claim, seen, "yes" if holds else "**no**") for claim, seen, holds in checks]
        paragraphs = [*paragraphs, table(("Check", "Seen", "Holds"), verdicts)]
        results = {**results, "checks": [check._asdict() for check in checks]}
    stem.with_suffix(".md").write_text("\n\n".join(paragraphs) + "\n")
    stem.with_suffix(".json").write_text(json.dumps({"machine": machine(), **results}, indent=2) + "\n")


def show(stem: Path) -> None:
    """Print what was saved."""
    click.echo(stem.with_suffix(".md").read_text())
    click.echo(f"Saved as {stem}.*", err=True)


def conclude(stem: Path, checks: Iterable[Check]) -> None:
    """Print what was saved, and exit with 1 if a check failed."""
    show(stem)
    sys.exit(not all(check.holds for check in checks))
