"""Decides which request gets which resources, and when. Used through `Scheduler`. No I/O."""
