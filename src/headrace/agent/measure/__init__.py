"""Measures what jobs use.

`meter.py` decides when, and has a thread take a `sample.py` from `processes.py` and `counters.py`.
`gauge.py` adds the samples up.
"""
