"""The CSR sparse matrix, and the operations on it: building, sorting, sums and biases."""
