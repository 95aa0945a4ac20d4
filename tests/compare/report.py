"""A chapter's results as a table: for a terminal, as Markdown, and in their place in a page."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table
from rich.text import Text

from kubesandbox.binaries import kubernetes_version
from kubesandbox.errors import SandboxError
from tests.compare.differences import INTENDED
from tests.compare.model import Chapter, Verdict, verdict
from tests.compare.scenario import Observation

_HEADERS = ("Row", "Rule", "Built-in", "Ours", "Verdict")
_STYLES = {Verdict.SAME: "green", Verdict.INTENDED: "cyan"}

Outcomes = Mapping[str, Observation | Exception]


@dataclass(frozen=True)
class RowResult:
    name: str
    rule: str
    builtin: str
    ours: str
    verdict: Verdict

    @property
    def cells(self) -> tuple[str, ...]:
        reason = f": {INTENDED[self.name].reason}" if self.verdict is Verdict.INTENDED else ""
        return self.name, self.rule, self.builtin, self.ours, self.verdict.value + reason


def results_of(chapter: Chapter, *, builtin: Outcomes, ours: Outcomes) -> list[RowResult]:
    return [
        RowResult(
            row.name,
            row.rule,
            _text(builtin[row.name]),
            _text(ours[row.name]),
            verdict(intended=INTENDED.get(row.name), builtin=builtin[row.name], ours=ours[row.name]),
        )
        for group in chapter.groups
        for row in group.rows
    ]


def _text(outcome: Observation | Exception) -> str:
    return outcome.text if isinstance(outcome, Observation) else repr(outcome)


def summary(lines: Iterable[RowResult]) -> str:
    counts = Counter(line.verdict for line in lines)
    tally = ", ".join(f"{counts[each]} {each.value}" for each in Verdict if counts[each])
    return f"Kubernetes {kubernetes_version()}, {os.cpu_count()} cores: {tally}."


def table(chapter: Chapter, lines: Sequence[RowResult]) -> Table:
    shown = Table(title=chapter.title, title_justify="left", title_style="bold", box=box.HORIZONTALS, show_lines=True)
    for header in _HEADERS:
        shown.add_column(header, overflow="fold")
    for line in lines:
        *cells, judgement = (cell.replace("`", "") for cell in line.cells)
        shown.add_row(*map(Text, cells), Text(judgement, _STYLES.get(line.verdict, "bold red")))
    return shown


def markdown(chapter: Chapter, lines: Sequence[RowResult]) -> str:
    rows = [_HEADERS, ("---",) * len(_HEADERS), *(line.cells for line in lines)]
    body = "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n" for cells in rows)
    return f"### {chapter.title}\n\n{summary(lines)}\n\n{body}"


def with_section(page: str, chapter: Chapter, section: str) -> str:
    """The page with `section` in place of all from the chapter's heading to the next heading."""
    found = re.search(rf"^### {re.escape(chapter.title)}\n.*?(?=\n^#|\Z)", page, re.MULTILINE | re.DOTALL)
    if not found:
        raise SandboxError(f"--write found no heading '### {chapter.title}' to put that table under: add one")
    return page[: found.start()] + section + page[found.end() :]
