"""Step 2 of reading: from a part to a table, whatever its format. A new format is a row of `formats.FORMATS`."""
