"""The classes and functions of the `flux` module, over the Python API."""
