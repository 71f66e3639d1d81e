from clusters.hosts import hosts

__all__ = ["hosts"]
