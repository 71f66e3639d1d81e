"""The classes and functions of the `flux` module, over the Python API.

They run in a client's Python, so they may import nothing that needs one of our dependencies.
"""
