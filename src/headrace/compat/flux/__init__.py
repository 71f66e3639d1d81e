"""Flux's command and Python module, over Headrace's own."""
