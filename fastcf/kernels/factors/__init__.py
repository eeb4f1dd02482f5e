"""Dense factors: their products, and the solvers of alternating least squares."""
