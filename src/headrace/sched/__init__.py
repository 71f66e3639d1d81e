"""The scheduler interface, the resource pool and the policies. No I/O."""
