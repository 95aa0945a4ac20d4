"""Both controllers on a real control plane that is being broken, and the oracle that judges what they did.

The simulation in tests/sim uses the same oracle, which imports nothing from the controllers.
"""
