"""The HTML report, made from the plain values of `views.gather.values`."""
