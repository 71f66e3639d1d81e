"""Slurm's commands and batch scripts, over Headrace. The folder `bin` goes on PATH.

`commands` lies above `cli`, and `jobs` below it, since `headrace batch` reads Slurm's scripts.
"""
