"""`python -m benchmarks.decoding`: decode time, memory and import time, on a pod from a real API server."""

import functools
import statistics
import subprocess
import sys
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from benchmarks.decoding import pydantic_views
from benchmarks.reporting import Steps, figure, machine, output_option, publish, table
from benchmarks.stage import Seat, staged
from kubeloop.api import decode
from kubeloop.watch import read_header
from taintmanager.objects import _WirePod

Decode = Callable[[bytes], object]

_HEADERS: tuple[Decode, Decode] = (read_header, pydantic_views.Header.model_validate_json)
_PODS: tuple[Decode, Decode] = (lambda raw: decode(raw, _WirePod), pydantic_views.Pod.model_validate_json)
_FIRST_USES = (
    "import msgspec\nclass A(msgspec.Struct): a: int\nmsgspec.json.decode(b'{\"a\":1}', type=A)",
    "import pydantic\nclass A(pydantic.BaseModel): a: int\nA.model_validate_json(b'{\"a\":1}')",
)


@click.command(context_settings={"show_default": True})
@click.option("--pods", type=click.IntRange(1), default=5000, help="Decoded in each round.")
@click.option("--rounds", type=click.IntRange(1), default=5)
@output_option
def main(*, pods: int, rounds: int, output: Path) -> None:
    """Compare our msgspec views with pydantic models of the same fields. Times are CPU times."""
    with Steps(2) as steps:
        steps.begin("fetching a pod")
        seat = Seat(0, 0)
        with staged("a", [seat]) as stage:
            raw = stage.cluster.api.http.get(f"/api/v1/namespaces/default/pods/{seat.name}").content
        for ours, theirs in (_HEADERS, _PODS):
            require_same(ours(raw), theirs(raw))
        steps.begin("decoding")
        imports = [[_first_use(code) for _ in range(rounds)] for code in _FIRST_USES]
        rows = {
            ("Reading which node a pod is on", "µs"): [_microseconds(each, raw, pods, rounds) for each in _HEADERS],
            ("Decoding a pod", "µs"): [_microseconds(each, raw, pods, rounds) for each in _PODS],
            ("Keeping a decoded pod", "kB"): [_kilobytes(each, raw, pods) for each in _PODS],
            ("Import and first use, time", "ms"): [statistics.median(ms for ms, _ in each) for each in imports],
            ("Import and first use, memory", "MB"): [statistics.median(mb for _, mb in each) for each in imports],
        }
    cells = [
        (title, figure(ours, unit), figure(theirs, unit), figure(theirs / ours))
        for (title, unit), (ours, theirs) in rows.items()
    ]
    caption = f"{machine()}; a pod of {len(raw) / 1000:.1f} kB; medians of {rounds} rounds of {pods:,}."
    results = {f"{title} ({unit})": {"msgspec": a, "pydantic": b} for (title, unit), (a, b) in rows.items()}
    publish(output / "decoding", [caption, table(("Measure", "msgspec", "pydantic", "Factor"), cells)], results)


def require_same(ours: object, theirs: object) -> None:
    """The comparison is void if one side reads a field that the other skips."""
    if _plain(ours) != _plain(theirs):
        raise RuntimeError("the pydantic models no longer read the same fields as our views")


def _plain(value: object) -> object:
    match value:
        case msgspec.Struct():
            return _plain(msgspec.structs.asdict(value))
        case pydantic_views.View():
            return _plain(dict(value))
        case msgspec.Raw():
            return msgspec.json.decode(value)
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case tuple():
            return [_plain(each) for each in value]
    return value


def _microseconds(read: Decode, raw: bytes, count: int, rounds: int) -> float:
    seconds = timeit.repeat(functools.partial(read, raw), timer=time.process_time, number=count, repeat=rounds)
    return statistics.median(seconds) / count * 1e6


def _kilobytes(read: Decode, raw: bytes, count: int) -> float:
    tracemalloc.start()
    try:
        kept = [read(raw) for _ in range(count)]
        return tracemalloc.get_traced_memory()[0] / len(kept) / 1e3
    finally:
        tracemalloc.stop()


def _first_use(code: str) -> tuple[float, float]:
    """Milliseconds and megabytes in a new interpreter that has the standard modules that a controller needs anyway."""
    program = (
        "import asyncio, dataclasses, importlib.metadata, json, time, psutil\n"
        "def used(): return time.process_time() * 1e3, psutil.Process().memory_info().rss / 1e6\n"
        f"before = used()\n{code}\n"
        "print(*(new - old for old, new in zip(before, used())))"
    )
    milliseconds, megabytes = map(float, subprocess.check_output([sys.executable, "-c", program]).split())
    return milliseconds, megabytes


if __name__ == "__main__":
    main()
