"""What follows what in users' histories, and the lists that rest on it."""
