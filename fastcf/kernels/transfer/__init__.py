"""What the transfer models compute from every rating."""
