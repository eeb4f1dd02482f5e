"""The tiled strategy. `strategy` plans the work, `panel` scores one block of it, and `lanes` has the vector loop."""
