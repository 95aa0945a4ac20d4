"""Stores when each taint was first seen, so that a new leader does not start every countdown again."""
