"""Slurm's MaxRSS is that of the largest task, with all its processes."""

from types import SimpleNamespace

import pytest

from headrace.compat.slurm.commands.sacct import _max_rss


@pytest.mark.parametrize(
    ("step", "ntasks", "peak_mem", "shown"),
    [(".batch", 8, 400, 400), (".0", 2, 400, 400), (".0", 8, 400, 100), (".0", 8, 20, 20)],
)
def test_the_nodes_peak_is_shown_where_it_is_one_tasks(step, ntasks, peak_mem, shown):
    info = SimpleNamespace(ntasks=ntasks, nnodes=2, max_rss=100, peak_mem=peak_mem)
    assert _max_rss(SimpleNamespace(step=step, info=info)) == shown
