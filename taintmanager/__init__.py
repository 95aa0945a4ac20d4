"""Evicts pods that do not tolerate a NoExecute taint, after asking an optional hook.

Start reading at `reconciler`. docs/architecture.md has the code map, and follows one eviction through it.
"""
