import runpy

from support.paths import ROOT


def test_the_reference_is_what_the_parsers_say():
    generate = runpy.run_path(str(ROOT / "tools/reference.py"))["reference"]
    assert (ROOT / "docs/reference.md").read_text() == generate(), "run `make docs`"
