"""Files in and out.

A source flows one way, and `reader` drives it: `opening` finds its parts and their bytes, `parsing` reads the
format, `layouts` gives columns of user, item, rating and time, `checking` cleans them, and `assembly` makes the log.
"""
