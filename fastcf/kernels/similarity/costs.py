"""TODO"""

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
# The scattered strategy.
SCATTER_ADD = {"products": 0.9, "differences": 1.3, "squares": 1.3, "moments": 2.5, "pivoted": 3.5}  # to a cell
SCATTER_READ = {"products": 2.0, "differences": 4.0, "squares": 4.0, "moments": 6.0, "pivoted": 6.0}  # to finish one
SCATTER_ENTRY = 5.0  # to find an entry's column
SCATTER_ROW = 200
# The screened strategy.
SCREEN_ADD = 0.55  # to add to a cell
SCREEN_CELL, SCREEN_CELL_BYTE = 0.012, 0.012  # to screen and clear one, and more for each of its bytes
SCREEN_ROW = 500  # for each band
SCREEN_POSTING = 6.0
SCREEN_PLAN = 100_000
# The pruned strategy: indexing an entry, reading a posting, and one product of a pair that survived.
PRUNED_ENTRY, PRUNED_VISIT, PRUNED_PRODUCT = 40.0, 10.0, 2.0
TRANSPOSE_ENTRY = 5.0
COPIED_ENTRY = 1.0
PAIR_LOOKUP = 20.0  # to pick one score out of a dense row
