"""What ratings are made of: ids and their labels, the log of events, dislikes, and the summary of a load."""
