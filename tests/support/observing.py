"""Waits for what a process does by itself and announces to nobody."""

import time

import psutil


def await_condition(holds):
    while not holds():
        time.sleep(0.01)


def check_not_spinning(pid):
    """A loop that spins is never seen asleep for long, however fast or busy the machine is."""
    process, asleep = psutil.Process(pid), 0
    budget = sum(process.cpu_times()[:2]) + 3
    while asleep < 20:
        asleep = asleep + 1 if process.status() == psutil.STATUS_SLEEPING else 0
        assert sum(process.cpu_times()[:2]) < budget, "it spins"
        time.sleep(0.01)
