"""Estimates of how long basic operations take, in nanoseconds on one core.

They are used to cut work into blocks of similar duration, and in a few places to choose between two algorithms. So
they need only be roughly right. The similarity strategies have their own estimates, in `similarity/costs.py`.
"""

# General operations.
FACTOR_PRODUCT = 0.02  # one multiply-add in a product of dense matrices
DENSE_WEIGHT = 0.1  # adding one cell of a dense row to a sum
SELECTED_CELL = 0.5  # checking whether one score can enter a top-n list
COPIED_ENTRY = 1.0  # copying one entry of a sparse matrix
SCALAR_STEP = 2.0  # one step of a loop that is not vectorised, such as adding one sparse entry to a sum
TRANSPOSE_ENTRY = 5.0  # moving one entry of a sparse matrix into the transpose
LISTED_ITEM = 30  # selecting and sorting one item of a top-n list
RESULT_OVERHEAD = 150  # starting and finishing one list or one prediction

# Rating prediction with k nearest neighbours.
RATING_IN_LANES = 6.5  # weighting one rating for all the lanes of a SIMD vector

# ALS with the exact solver. A term is one entry of a row, or one step of the Cholesky solve.
EXACT_TERM = 5
EXACT_TERM_CELL = 0.05  # per term and per cell of the normal matrix

# ALS with conjugate gradient. Each cost is per step and per factor.
CG_ENTRY = 0.03
CG_ROW = 0.5
CG_GRAM_CELL = 0.01

# EASE.
GRAM_TERM = 1.5  # adding one term to a row of the Gram matrix, and clearing it again
BLOCK_CELL = 0.5  # filling one cell of a block of the Gram matrix, of which only half is copied
RIDGE_CELL = 1.0  # solving a block's ridge regression, per cell

# RMGM and CST.
PANEL_ENTRY = 3.0  # a dot product with one short row, and adding a multiple of that row
