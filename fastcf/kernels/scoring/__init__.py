"""What models score with: each user's best items, and the scores of given pairs."""
