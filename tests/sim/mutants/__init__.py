"""The controllers with one safeguard taken out, to show that the tests would notice.

The oracle must catch each of `MUTANTS` in a random story. No story reaches `SCRIPTED_MUTANTS`, so each names its test.
"""

from tests.sim.mutants import libraries, node_lifecycle, taint_manager

MUTANTS = taint_manager.MUTANTS | node_lifecycle.MUTANTS | libraries.MUTANTS
SCRIPTED_MUTANTS = taint_manager.SCRIPTED_MUTANTS | node_lifecycle.SCRIPTED_MUTANTS | libraries.SCRIPTED_MUTANTS
