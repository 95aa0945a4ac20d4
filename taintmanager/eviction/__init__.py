"""The only code that marks or deletes a pod, and the limits on how fast it does. Start at `evictor`."""
