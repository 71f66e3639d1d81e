"""Fuzzes Headrace's own parsers and decoders. Only `worker` needs atheris."""
