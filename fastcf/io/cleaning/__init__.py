"""Step 4 of reading: turning raw cells into ids, numbers and times, and skipping the rows that cannot be used.

`rows` drives this step. `ids` and `values` each clean one column. `conventions` decides questions that need all the
rows, such as whether 01/03/2024 has the day first.
"""
