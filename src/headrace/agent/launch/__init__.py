"""Starts tasks, with their environment, binding, limits, cgroup and user."""
