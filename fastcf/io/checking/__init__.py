"""Step 4 of reading: from raw columns to ids and numbers, with the unusable rows left out."""
