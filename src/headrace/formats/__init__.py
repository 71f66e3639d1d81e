"""The formats of the Flux RFCs, as values. No I/O."""
