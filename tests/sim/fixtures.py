"""The `sim` fixture, for any conftest.py to import."""

import pytest

from tests.sim.harness import Simulation

LOG_LINES_SHOWN = 200


@pytest.fixture
def sim():
    with Simulation() as simulation:
        yield simulation
    for line in simulation.logs[-LOG_LINES_SHOWN:]:
        print(f"{line.at:9.3f} {line}")  # pytest shows it if the test failed.
