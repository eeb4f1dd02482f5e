"""Step 2 of reading: turning a part's bytes into a table. To add a file format, add a row to `formats.FORMATS`."""
