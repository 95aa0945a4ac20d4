"""Every row, by chapter and group."""

from collections.abc import Sequence
from dataclasses import replace

from kubesandbox.errors import SandboxError
from tests.compare import deadlines, evicting, evictor_faults, tainter_faults, tainting, together, zones
from tests.compare.model import Chapter

CHAPTERS = [
    Chapter("evictor", "Evicting", [evicting.MATCHING, deadlines.DEADLINES]),
    Chapter(
        "evictor-faults",
        "Evicting while things break",
        [evictor_faults.MISTAKE, evictor_faults.FAILOVER, evictor_faults.RESTART, evictor_faults.STALL],
    ),
    Chapter("tainter", "Tainting", [tainting.NODES, zones.ZONES, zones.ALL_DOWN]),
    Chapter("tainter-faults", "Tainting while things break", [tainter_faults.RESTART, tainter_faults.STALL]),
    Chapter("together", "Both at once", [*together.PAIRINGS, together.OUTAGE, together.TAINTER_DOWN]),
]
GROUPS = [group for chapter in CHAPTERS for group in chapter.groups]
ROWS = [row for group in GROUPS for row in group.rows]


def select(names: Sequence[str]) -> list[Chapter]:
    """The chapters, groups and rows with these names, or all."""
    known = {each.name for each in CHAPTERS} | {each.name for each in GROUPS} | {each.name for each in ROWS}
    if unknown := [name for name in names if name not in known]:
        raise SandboxError(f"there is no chapter, group or row named {unknown[0]!r}: --list shows them")
    chapters = []
    for chapter in CHAPTERS:
        groups = [
            replace(group, rows=rows)
            for group in chapter.groups
            if (rows := [row for row in group.rows if not names or {chapter.name, group.name, row.name} & set(names)])
        ]
        if groups:
            chapters.append(replace(chapter, groups=groups))
    return chapters
