from headrace.client.executor.worker import main

__all__ = ["main"]
