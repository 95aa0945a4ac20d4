"""Evicts pods that do not tolerate a NoExecute taint, after asking an optional hook."""
