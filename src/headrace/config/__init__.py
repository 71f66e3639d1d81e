"""An instance's settings and the rules of its queues. No I/O."""
