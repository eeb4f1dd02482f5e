"""Threads, memory limits, progress reports, and a cache for results that several fits share."""
