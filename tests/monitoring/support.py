"""Readers of the shipped monitoring files and of their manual."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "manifests/monitoring"
JOBS = ("taint-manager", "node-lifecycle")


def rule_file(job):
    return FOLDER / f"{job}.rules.yaml"


def alerts(job):
    return [rule for group in yaml.safe_load(rule_file(job).read_text())["groups"] for rule in group["rules"]]


def table(heading):
    """The rows under a heading of docs/monitoring.md that begin with a name in code, as lists of cells."""
    text = (ROOT / "docs/monitoring.md").read_text()
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL)[1]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| `")]


def names(cell):
    return re.findall(r"`([^`]+)`", cell)
