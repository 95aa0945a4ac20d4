"""The commands for people. They change nothing, and reach their verdicts with the controller's own code."""
