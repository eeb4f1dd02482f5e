"""Step 3 of reading: taking raw columns of user, item, rating and time from a parsed part.

The layout says what a row means: one rating (table), a user's rating of each item (matrix), a user and their items
(lists), or only items (baskets). The caller chooses it, and it is never guessed. If the file does not fit, the error
suggests a layout that would.
"""

from fastcf.io.layouts.lists import from_baskets, from_lists
from fastcf.io.layouts.matrix import from_matrix
from fastcf.io.layouts.table import from_table

LAYOUTS = {"table": from_table, "matrix": from_matrix, "lists": from_lists, "baskets": from_baskets}
