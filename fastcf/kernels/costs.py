"""Estimated nanoseconds on one core. `benchmarks/costs.py` measures the main ones.

They choose a strategy and cut work into even blocks, so they need only be roughly right.
"""

TRANSPOSE_ENTRY = 5.0
COPIED_ENTRY = 1.0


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


# RMGM and CST.
PANEL_ENTRY = 3.0  # to take a product with one short row, and add a multiple of that row
