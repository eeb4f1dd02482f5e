"""Forwards to `safe_writing`."""

from fastcf.io.safe_writing import describe_guarded as describe_guarded
from fastcf.io.safe_writing import table_format as table_format
from fastcf.io.safe_writing import write as write
