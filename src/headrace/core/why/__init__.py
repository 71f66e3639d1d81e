"""The sentences and estimates of `why`."""
