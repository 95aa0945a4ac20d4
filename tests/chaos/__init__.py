"""Runs both controllers on a real control plane while injecting faults. `tests.oracle` then checks what they did."""
