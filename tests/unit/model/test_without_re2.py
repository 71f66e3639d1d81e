"""RE2 has no wheel on some platforms, and only a /REGEX/ needs it."""

import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from headrace.errors import FormatError
from headrace.model.jobspec.reactions import read_output_rules
from headrace.model.jobspec.shell_options import check_launch_settings


def test_only_a_regular_expression_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    check_launch_settings({"attributes": {"system": {"on-output": ["NaN=fail"]}}})
    with pytest.raises(FormatError, match=r"needs RE2.*headrace\[regex\]"):
        check_launch_settings({"attributes": {"system": {"on-output": ["/Na+N/=fail"]}}})
    assert read_output_rules(["/Na+N/=fail"])  # a manager still loads one that was stored


@pytest.mark.parametrize(
    ("machine", "python", "kernel", "wanted"),
    [
        ("x86_64", "3.11", "6.1.0-18-amd64", [">=1.1"]),
        ("aarch64", "3.14", "5.14.0-427.el9.aarch64", [">=1.1"]),
        ("ppc64le", "3.12", "4.18.0-553.el8.ppc64le", []),
        ("x86_64", "3.12", "3.10.0-1160.el7.x86_64", ["==1.1"]),
        ("x86_64", "3.13", "3.10.0-1160.el7.x86_64", []),
    ],
)
def test_a_plain_install_asks_for_it_only_where_it_has_a_wheel(machine, python, kernel, wanted):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    host = {"platform_machine": machine, "python_version": python, "platform_release": kernel}
    re2 = [need for need in map(Requirement, project["dependencies"]) if need.name == "google-re2"]
    assert [str(need.specifier) for need in re2 if need.marker.evaluate(host)] == wanted
