"""Bytes in, numbers out: the loops over text that reading cannot leave to Python."""
