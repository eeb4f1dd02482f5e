"""The solvers of EASE, which predicts each item from the other items by ridge regression."""
