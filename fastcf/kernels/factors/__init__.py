"""Products of dense factor matrices, and the solvers of alternating least squares (ALS)."""
