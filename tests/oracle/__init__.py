"""The oracle: it checks the history of a run against the promises in docs/guarantees.md.

The simulation and the chaos run each fill in a `record.Record`, and pass it to the two functions in `checks`.
The oracle imports nothing from the controllers, so that a bug in their rules cannot also be in the check.
"""
