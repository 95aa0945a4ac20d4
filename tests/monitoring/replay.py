"""Evaluates an alert on made-up series in a real Prometheus, in place of promtool, which conda-forge does not have.

The series go in by remote write. Prometheus evaluates the expression at each minute, and expands the summary as a
console template. Only the wait that `for` asks for is counted here.
"""

import html
import json
import re
import ssl
import struct
from contextlib import closing, contextmanager

import httpx

from kubeloop.durations import parse_duration
from kubesandbox.binaries import program
from kubesandbox.processes import Service, Workspace
from tests.monitoring.support import alerts

DAY = 86_400
STALE = struct.pack("<Q", 0x7FF0000000000002)  # The NaN with which Prometheus ends a series.
TEMPLATE_VARIABLES = (
    '{{ $labels := .Params }}{{ $value := printf "vector(%s)" .Params._value | query | first | value }}'
)


@contextmanager
def replaying(job):
    with closing(Workspace()) as workspace:
        (consoles := workspace.folder / "consoles").mkdir()
        for rule in alerts(job):
            (consoles / rule["alert"]).write_text(TEMPLATE_VARIABLES + rule["annotations"]["summary"])
        address = f"127.0.0.1:{workspace.free_port()}"
        command = [
            program("prometheus"),
            f"--config.file={workspace.new_file('prometheus', '.yaml', '{}')}",
            f"--storage.tsdb.path={workspace.folder / 'data'}",
            "--storage.tsdb.min-block-duration=1y",  # Keeps all samples in memory.
            "--storage.tsdb.max-block-duration=1y",
            f"--web.listen-address={address}",
            f"--web.console.templates={consoles}",
            "--web.enable-remote-write-receiver",
        ]
        started = workspace.spawn("prometheus", command, env={})
        server = Service("prometheus", *started, f"http://{address}/-/ready", ssl.create_default_context())
        try:
            server.wait_ready()
            with httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as http:
                yield Replay(http)
        finally:
            server.kill()


class Replay:
    def __init__(self, http):
        self._http = http
        self._start = 0

    def firing(self, rule, inputs, *, minutes):
        """The labels and the summary of each alert that fires, for each of these minutes."""
        assert rule.keys() <= {"alert", "expr", "for", "labels", "annotations"}, "a field that is not evaluated here"
        self._start += DAY  # So no story sees the samples of another.
        self._send("POST", "/api/v1/write", content=write_request(inputs, self._start))
        query = {"query": rule["expr"], "start": self._start, "end": self._start + 60 * max(minutes), "step": 60}
        wait = round(parse_duration(rule.get("for", "0s")) / 60)
        found = {minute: [] for minute in minutes}
        for series in self._send("GET", "/api/v1/query_range", params=query).json()["data"]["result"]:
            labels = {key: value for key, value in series["metric"].items() if key != "__name__"}
            values = {(at - self._start) // 60: value for at, value in series["values"]}
            for minute in minutes:
                if all(earlier in values for earlier in range(minute - wait, minute + 1)):
                    page = self._send("GET", f"/consoles/{rule['alert']}", params=labels | {"_value": values[minute]})
                    found[minute].append((labels | rule["labels"], html.unescape(page.text)))
        return found

    def _send(self, method, path, **options):
        response = self._http.request(method, path, **options)
        assert response.is_success, response.text
        return response


def samples(notation):
    """promtool's notation, as packed doubles: `1+2x3` is 1 3 5 7, `1x2` is 1 1 1, and `_x2` is two gaps."""
    for word in notation.split():
        if word == "stale":
            yield STALE
        elif word.startswith("_x"):
            yield from [None] * int(word[2:])
        else:
            first, step, more = (int(part or 0) for part in re.fullmatch(r"(\d+)(\+\d+)?(?:x(\d+))?", word).groups())
            yield from (struct.pack("<d", first + step * count) for count in range(more + 1))


def write_request(inputs, start):
    """A remote write: a protobuf WriteRequest, as a Snappy block of one uncompressed literal."""
    message = b""
    for selector, notation in inputs.items():
        pairs = re.findall(r'(\w+)=(".*?")', selector)
        labels = {key: json.loads(quoted.replace(r"\x", r"\u00")) for key, quoted in pairs}
        labels["__name__"] = selector.partition("{")[0]
        series = [field(1, field(1, key.encode()) + field(2, labels[key].encode())) for key in sorted(labels)]
        for minute, value in enumerate(samples(notation)):
            if value:  # A Sample's field 1 is a double, and its field 2 a time in milliseconds.
                series.append(field(2, b"\x09" + value + b"\x10" + varint((start + 60 * minute) * 1000)))
        message += field(1, b"".join(series))
    literal = b"\xfc" + struct.pack("<I", len(message) - 1) + message if message else b""
    return varint(len(message)) + literal


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
