"""Forwards to `cleaning.rows`."""

from fastcf.io.cleaning.rows import Contents as Contents
