"""Kernels that models score with: the top-n items of each user, and the scores of given (user, item) pairs."""
