"""The sparse matrix, and passes over it: sorting, sums and biases."""
