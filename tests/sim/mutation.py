"""Mutants: the controllers with one safeguard temporarily removed.

An `Edit` replaces text in a function's source and swaps in the compiled result. If the source no longer has that text,
`applied` fails and names the edit to update. A `Swap` replaces an attribute.
"""

import contextlib
import inspect
import pkgutil
import textwrap
from typing import NamedTuple
from unittest import mock


class Edit(NamedTuple):
    function: str
    old: str
    new: str

    @contextlib.contextmanager
    def applied(self):
        function = pkgutil.resolve_name(self.function)
        source = textwrap.dedent(inspect.getsource(function))
        assert self.old in source, f"tests/sim/mutants is out of date: {self.function} no longer has {self.old!r}"
        exec(source.replace(self.old, self.new), function.__globals__, made := {})
        original, function.__code__ = function.__code__, made[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = original


class Swap(NamedTuple):
    target: str
    value: object

    def applied(self):
        return mock.patch(self.target, self.value)


class _Changes:
    def __init__(self, changes):
        self._changes = changes

    @contextlib.contextmanager
    def applied(self):
        with contextlib.ExitStack() as stack:
            for change in self._changes:
                stack.enter_context(change.applied())
            yield


class Mutant(_Changes):
    def __init__(self, seed, kinds, *changes):
        """The story of `seed`, or else a later one of its theme, should end in a violation of one of `kinds`."""
        super().__init__(changes)
        self.seed = seed
        self.kinds = set(kinds.split())


class Scripted(_Changes):
    def __init__(self, path, test, *changes):
        """For a safeguard that no random story reaches. `path` is under tests/, and its `test_<test>` should fail."""
        super().__init__(changes)
        self.test = f"tests/{path}::test_{test}"
