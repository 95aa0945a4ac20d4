"""Pure decisions: values and `now` go in, and a value comes out. Nothing here waits, logs or reads a clock."""
