"""Programs that use a known amount of memory, and ways to wait until that has been seen."""

import sys

from support.observing import await_condition

MIB = 2**20


def python(code):
    return [sys.executable, "-c", code]


def holding(mebibytes, gate):
    """A shell command that keeps so much until the gate opens."""
    code = f"import os, sys; kept = b'x' * ({mebibytes} << 20); os.system(sys.argv[1])"
    return f'{sys.executable} -c "{code}" "{gate.wait}"'


def await_reading(job, holds=lambda reading: True):
    await_condition(lambda: any(map(holds, job.readings())))


def await_fresh_reading(job):
    """One that began after this call."""
    count = len(job.readings())
    await_condition(lambda: len(job.readings()) >= count + 2)
