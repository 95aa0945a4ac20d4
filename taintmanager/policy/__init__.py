"""The EvictionPolicy resource: its model, its definition, how it matches pods, and its status."""
