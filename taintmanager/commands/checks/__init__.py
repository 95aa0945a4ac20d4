"""The parts of `check`. Each yields findings, and lets an ApiError out if it cannot look."""
