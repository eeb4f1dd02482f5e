"""The data types that the rest of fastcf works with: `Ratings`, `Ranking` and `Ids`, and their parts."""
