"""`status`, `explain`, `plan` and `check`. Each reads a snapshot, applies the controller's rules and writes nothing."""
