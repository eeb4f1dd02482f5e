"""EASE: each item's column, predicted from the other items' by ridge regression."""
