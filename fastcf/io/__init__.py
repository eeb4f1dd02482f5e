"""Reading data, and writing results and models.

Data flows one way. Each of these six modules imports only the ones listed before it:

1. `sources` finds the files (the "parts" of a data set) and returns their decompressed bytes.
2. `parsing` turns the bytes into a table, whether they are CSV, Parquet, JSON or a workbook.
3. `layouts` takes the user, item, rating and time of each row from that table.
4. `cleaning` turns those cells into ids, numbers and times, and skips the rows that cannot be used.
5. `pipeline` runs the steps above on every part, and joins the rows into one sorted event log.
6. `reading` holds `fastcf.read`, which turns the log into `Ratings`. Start there.

Other inputs reuse these steps: `labels` (item titles), `update_batch` (new rows for a model) and `side_tables`
(histories, pairs and ranked lists). For output, `writing` saves tables and `archive` is the model file.
"""
