"""Estimated nanoseconds on one core. `benchmarks/costs.py` measures the main ones.

They choose a strategy and cut work into even blocks, so they need only be roughly right.
"""

# The tiled strategy.
TILE_ENTRY = {  # to add one entry of a query to a whole tile, by lane and by what is summed
    "byte": {"products": 3.0, "differences": 5.0, "squares": 7.0, "moments": 9.0},
    "float": {"products": 2.2},
    "double": {"products": 2.2, "differences": 3.0, "squares": 5.0, "pivoted": 7.0},
}
TILE_PAIR = {"products": 0.5, "differences": 1.0, "squares": 1.2, "moments": 1.3, "pivoted": 1.3}  # to finish one
TILE_ROW = 40  # to start a query on a tile
TILE_FILL = 3.0  # to put an entry in a panel
TILE_LEAST_BLOCK = 6.0  # the work, per entry of a tile, that pays for filling its panel again
TILE_LEAST_BANDED_BLOCK = 10.0
TILE_HANDICAP = 1.5  # in choosing a strategy: the above suit AVX-512, and tiles lose most without it
SPARSE_TILE_ENTRY = 4.0  # to find an entry's column in a sparse panel
SPARSE_TILE_PAIR = 1.6  # times TILE_PAIR, since its cell is also read and cleared
SPARSE_TILE_ADD = {"products": 0.4, "differences": 0.5, "squares": 0.45, "moments": 0.7, "pivoted": 1.3}  # to a cell

# The scattered strategy.
SCATTER_ADD = {"products": 0.9, "differences": 1.3, "squares": 1.3, "moments": 2.5, "pivoted": 3.5}  # to a cell
SCATTER_READ = {"products": 2.0, "differences": 4.0, "squares": 4.0, "moments": 6.0, "pivoted": 6.0}  # to finish one
SCATTER_ENTRY = 5.0  # to find an entry's column
SCATTER_ROW = 200
TRANSPOSE_ENTRY = 5.0
COPIED_ENTRY = 1.0
ORDERED_ENTRY = 20.0  # to sort a row by time

# The screened strategy.
SCREEN_ADD = 0.55  # to add to a cell
SCREEN_CELL, SCREEN_CELL_BYTE = 0.012, 0.012  # to screen and clear one, and more for each of its bytes
SCREEN_ROW = 500  # for each band
SCREEN_POSTING = 6.0
SCREEN_PLAN = 100_000

# ALS. A term is an entry, or a step of the Cholesky solve; a cell is one of the normal matrix.
EXACT_TERM = 5
EXACT_TERM_CELL = 0.05
CG_ENTRY = 0.03  # these three are per step and factor
CG_ROW = 0.5
CG_GRAM_CELL = 0.01

# Lists and predictions.
FACTOR_PRODUCT = 0.02  # one multiply-add of a dense product
LISTED_ITEM = 30  # to select and sort one place of a list
SHARED_LIST = 100  # a list cut from one order for all users
SHARED_LIST_ITEM = 2
PREDICTION = 200.0
PREDICTION_RATER = 2
PAIR_LOOKUP = 20.0  # to pick one score out of a dense row
PAIR_TERM = 1.0  # to add one term of a pair's score
DENSE_PAIR_TERM = 2.0  # the same, picked out of a dense matrix
WALKED_RATING = 2.0  # to add one neighbour's rating to a mean
RATING_IN_LANES = 6.5  # to weigh one rating for a whole vector of subjects
SHARE_CELL = 0.02  # per entry and cell of a user's equations, to take their scores apart
DENSE_WEIGHT = 0.1  # to add one cell of a dense row
SELECTED_CELL = 0.5  # to filter one of a block's scores
BLENDED_CELL = 2.0  # to score one item and blend it with the trend

# EASE.
GRAM_TERM = 1.5  # to add to a row of the Gram matrix, and clear it again
GRAM_ENTRY = 30.0  # to lay out one like for that
BITSET_WORD = 0.04  # to count the users that two items share in one word
BLOCK_CELL = 0.5  # per cell of a whole block, of which half is copied
RIDGE_CELL = 1.0  # per cell of a block, to solve it

# What follows what.
FOLLOWER = 2.0  # to count one event of a window
REACHED_TERM = 3.0  # to add one sparse weight to a score, and offer it

# The pruned strategy: indexing an entry, reading a posting, and one product of a pair that survived.
PRUNED_ENTRY, PRUNED_VISIT, PRUNED_PRODUCT = 40.0, 10.0, 2.0

# RMGM and CST.
PANEL_ENTRY = 3.0  # to take a product with one short row, and add a multiple of that row
