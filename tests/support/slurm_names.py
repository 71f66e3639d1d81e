"""Runs shell scripts that call Slurm's commands, on a sandbox's own instance."""

import os
import subprocess

from support.harness import BIN


def start_script(hr, script, cwd=None):
    """Standard error joins standard output."""
    return subprocess.Popen(
        ["bash", "-c", f'eval "$(headrace compat env --slurm)"\n{script}'],
        cwd=cwd or hr.cwd,
        env=hr.env | {"PATH": f"{BIN}{os.pathsep}{hr.env['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_script(hr, script):
    return start_script(hr, script).communicate()[0]
