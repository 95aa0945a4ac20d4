"""A process's CPU time and memory, from the Linux kernel, and its profile, from py-spy."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from kubesandbox.cluster import executable
from kubesandbox.processes import Process

_QUIET_CORES = 0.1


def cpu_seconds(process: Process) -> float:
    """User and system time of all threads, from the clock of clock_getcpuclockid(3). /proc has only 10 ms steps."""
    process.require_running()
    return time.clock_gettime(~process.pid << 3 | 2)


def peak_megabytes(process: Process) -> float:
    return _status_megabytes(process, "VmHWM")


def heap_megabytes(process: Process) -> float:
    """Resident, less mapped files: the kernel can drop those at any time, which would hide a leak."""
    return _status_megabytes(process, "RssAnon")


def _status_megabytes(process: Process, field: str) -> float:
    process.require_running()
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024 / 1e6


def wait_quiet(*processes: Process, timeout: float = 20) -> None:
    """Wait for half a second in which each uses under a tenth of a core, or give up at the timeout."""
    until = time.monotonic() + timeout
    while time.monotonic() < until:
        before = [cpu_seconds(process) for process in processes]
        time.sleep(0.5)
        if all(cpu_seconds(each) - used < _QUIET_CORES / 2 for each, used in zip(processes, before, strict=True)):
            return


@dataclass(frozen=True)
class Profiler:
    folder: Path
    wanted: Collection[str]

    @contextlib.contextmanager
    def recording(self, name: str, process: Process) -> Iterator[None]:
        """If `name` is wanted, write the process's folded stacks to `profile-NAME-PROCESS.txt`."""
        if name not in self.wanted:
            yield
            return
        path = self.folder / f"profile-{name}-{process.name}.txt"
        options = ["--format=raw", "--rate=200", "--nonblocking", f"--pid={process.pid}", f"--output={path}"]
        with subprocess.Popen([executable("py-spy"), "record", *options], stdout=subprocess.DEVNULL) as spy:
            try:
                yield
            finally:
                spy.send_signal(signal.SIGINT)
        if spy.returncode:
            raise RuntimeError(
                f"py-spy exited with status {spy.returncode}; it needs the right to trace {process.name}"
            )
