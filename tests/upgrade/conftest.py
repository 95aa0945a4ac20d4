from tests.sim.fixtures import sim  # noqa: F401
