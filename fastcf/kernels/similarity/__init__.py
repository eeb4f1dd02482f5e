"""Similarity between the rows of sparse matrices. Start at `api`; `metrics` defines the scores, `engine` runs them."""
