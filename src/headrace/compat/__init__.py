"""The opt-in `flux` command and module. `bin` goes on PATH and `site` on PYTHONPATH."""
