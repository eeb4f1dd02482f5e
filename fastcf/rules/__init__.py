"""Rules that shape a list by what its items are: filters on the item table, caps, variety and reserved places."""
