"""Step 1 of reading: from a path or a name to parts, and from a part to its bytes."""
