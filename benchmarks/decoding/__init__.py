"""Our msgspec views against pydantic models with the same fields."""
