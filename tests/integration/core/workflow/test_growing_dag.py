import subprocess
import sys

from support.paths import ROOT


def test_a_search_grows_its_own_dag_until_it_has_the_minimum(hr):
    script = ROOT / "examples" / "adaptive_search" / "search.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["12 jobs completed", "the minimum is near 0.625"]
