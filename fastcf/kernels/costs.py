"""Estimates of how long basic operations take, in nanoseconds on one core.

They are used to cut work into blocks of similar duration, and in a few places to choose between two algorithms. So
they need only be roughly right. `benchmarks/costs.py` measures the main costs of the similarity strategies, and
`tests/kernels/test_strategy_choice.py` checks which strategy they choose.
"""

# General operations.
FACTOR_PRODUCT = 0.02  # one multiply-add in a product of dense matrices
DENSE_WEIGHT = 0.1  # adding one cell of a dense row to a sum
SELECTED_CELL = 0.5  # checking whether one score can enter a top-n list
COPIED_ENTRY = 1.0  # copying one entry of a sparse matrix
SCALAR_STEP = 2.0  # one step of a loop that is not vectorised, such as adding one sparse entry to a sum
TRANSPOSE_ENTRY = 5.0  # moving one entry of a sparse matrix into the transpose
PAIR_LOOKUP = 20.0  # picking one given pair's score out of a dense row
LISTED_ITEM = 30  # selecting and sorting one item of a top-n list
RESULT_OVERHEAD = 150  # starting and finishing one list or one prediction

# Similarity: the tiled strategy. The first three are for one sum per pair; see `sums_factor`.
TILE_BYTE_ENTRY = 3.0  # adding one entry of a query to a whole tile of bytes
TILE_FLOAT_ENTRY = 2.2  # the same for a tile of floats, which holds fewer candidates
TILE_PAIR = 0.5  # turning one pair's sums into a score
TILE_ROW = 40  # starting one query on one tile
TILE_FILL = 3.0  # writing one entry into a panel
TILE_PENALTY = 1.5  # a factor on the total: the costs above are for AVX-512, and tiles slow down most without it

# Similarity: the strategies that use an inverted index.
COLUMN_LOOKUP = 5.0  # finding the candidates that have one column
SCATTER_ADD = {1: 0.9, 2: 1.3, 4: 1.3, 6: 2.5, 8: 3.5}  # updating one candidate's sums, by how many sums it has
SCATTER_ROW = 200  # starting and finishing one query
SCREEN_ADD = 0.55  # updating one candidate's sum
SCREEN_BYTE = 0.012  # scanning and clearing one byte of the sums
SCREEN_BAND = 500  # starting one query on one band of candidates
SCREEN_SETUP = 100_000  # the fixed cost of building the index
PRUNED_ENTRY = 40.0  # putting one entry into the index
PRUNED_POSTING = 10.0  # testing one posting against the bounds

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

_SUMS_EXPONENT = 0.6  # below 1, because all the sums of a pair share the same loads


def sums_factor(sums: int) -> float:
    """Return how many times longer a step takes with this many sums per pair than with one."""
    return sums**_SUMS_EXPONENT
