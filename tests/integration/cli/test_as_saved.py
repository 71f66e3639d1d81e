"""Each kind of file gives the same result however it was saved, or says what is wrong where."""

import json
import time
from datetime import UTC, datetime

import pytest

from headrace.cli.arguments.when import parse_when
from headrace.cli.main import main
from headrace.errors import FormatError
from headrace.formats.sizes import parse_size

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "trailing-spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
}
JOBSPEC = """version: 1
resources: [{type: slot, count: 2, label: task, with: [{type: core, count: 1}]}]
tasks:
  - {command: [echo, café], slot: task, count: {per_slot: 1}}
attributes: {system: {duration: 60, environment: {}}}
"""
FILES = {
    "jobspec": ("job submit --dry-run file", JOBSPEC, r"caf\u00e9"),
    "config": (
        "batch --dry-run --conf=file --wrap true",
        '[node]\nprolog\t= ["café"]\n',
        r'["caf\u00e9"]',
    ),
    "environment": ("submit --dry-run --env-file=file true", "A=Zoë B\nC=3\n", r'"Zo\u00eb B"'),
    "inputs": ("bulksubmit --dry-run echo <{}> :::: file", "a\ncafé b\n", "<café b>"),
    "table": ("bulksubmit --dry-run --table=file echo <{é}>", 'n\té\n1\t"a b"\n', "<a b>"),
    "trace": (
        "simulate --json file",
        "; Note: café\n1\t0 0 100 2 -1 -1 2 200 -1 1 1 1 1 1 1 -1 -1\n",
        '"jobs": 1',
    ),
}


@pytest.fixture
def on_file(tmp_path, monkeypatch, capsys):
    """Runs a command that needs no instance, with these bytes in `file`."""
    monkeypatch.chdir(tmp_path)

    def run(command, data, status=0):
        (tmp_path / "file").write_bytes(data)
        result = main(command.split())
        printed = capsys.readouterr()
        assert result == status, printed.err
        return printed

    return run


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", FILES)
def test_the_result_is_that_of_the_clean_file(on_file, kind, saved):
    command, text, expected = FILES[kind]
    clean = on_file(command, text.encode())
    assert expected in clean.out
    assert on_file(command, SAVED[saved](text)) == clean


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("directive", ["#flux:\t-n2\n##flux: -n4", "#SBATCH\t-n2\n##SBATCH -n4"])
def test_a_script_keeps_its_interpreter_and_its_directives(on_file, directive, saved):
    data = SAVED[saved](f"#!/bin/bash\n{directive}\necho café\n")
    printed = on_file("batch --dry-run file", data)
    jobspec = json.loads(printed.out)
    lines = jobspec["attributes"]["system"]["files"]["script"]["data"].split("\n")
    assert (jobspec["resources"][0]["count"], printed.err) == (2, "")
    assert lines[0].rstrip(" ") == "#!/bin/bash"
    assert "echo café" in (line.rstrip(" ") for line in lines)


def test_spaces_after_a_backslash_are_pointed_out(on_file):
    assert "line 2: spaces follow" in on_file("batch --dry-run file", b"\necho \\ \n a\n").err


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A = b c  # note", "b c"),
        ("export\tA='$B # c' # note", "$B # c"),
        (r'A="$B \"c\" \$B \n"', r'b "c" $B \n'),
        ("A=#fff", "#fff"),
        ('A={"a": "b"}', '{"a": "b"}'),
        ("A=", ""),
    ],
)
def test_an_environment_file_may_be_written_as_for_a_shell(on_file, line, value):
    printed = on_file("submit --dry-run --env-file=file true", f"B=b\n{line}\n".encode())
    assert json.loads(printed.out)["attributes"]["system"]["environment"]["A"] == value


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        (FILES["jobspec"][0], JOBSPEC.replace("  -", "\t-"), "line 4: not YAML"),
        (FILES["jobspec"][0], JOBSPEC.replace("  -", "\t-"), "indent with spaces"),
        (FILES["environment"][0], "A=1\nB: 2\n", "line 2: 'B: 2' is neither NAME=VALUE"),
        (FILES["environment"][0], "A=1\nB='2\n", "line 2: a value that begins with a quote"),
        (FILES["config"][0], "[node]\nprolog = \u201ca\u201d\n", "line 2"),
        (FILES["trace"][0], "\n1,0,0\n", "line 2: a job has 18 fields"),
        ("batch --dry-run file", "\n#flux: \u2013n2\nls\n", "line 2: '\u2013n2' is not an option"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_line(on_file, command, text, message):
    assert message in on_file(command, text.encode(), status=1).err


@pytest.mark.parametrize("text", ["1.5G", "1.5 GB", "1.5gib", "1536Mi", " 1536\xa0MB "])
def test_sizes(text):
    assert parse_size(text) == 1536 * 2**20


@pytest.mark.parametrize(
    "day", ["2030-6-21", "2030/06/21", "21.06.2030", "6/21/2030", "21-Jun-2030", "June 21st, 2030"]
)
def test_dates(day):
    assert parse_when(day) == datetime(2030, 6, 21).timestamp()
    assert parse_when(f"{day} at 8:30 pm") == datetime(2030, 6, 21, 20, 30).timestamp()


@pytest.mark.parametrize(
    "text", ["Fri Jun 21 08:00:00 UTC 2030", "Fri, 21 Jun 2030 10:00:00 +0200", "@1908259200"]
)
def test_what_date_prints(text):
    assert parse_when(text) == datetime(2030, 6, 21, 8, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("text", ["-1h30m", "90 minutes ago", "5400 seconds ago"])
def test_offsets(text):
    before = time.time()
    assert before - 1 <= parse_when(text) + 5400 <= time.time()


@pytest.mark.parametrize("text", ["2030-13-45 8am", "2030-06-21 25:00", "tomorow 9am"])
def test_no_part_of_a_date_is_passed_over(text):
    with pytest.raises(FormatError, match="not a time"):
        parse_when(text)


def test_an_ambiguous_date_is_not_guessed():
    with pytest.raises(FormatError, match="ambiguous; write 2030-01-02 or 2030-02-01"):
        parse_when("01-02-2030")


def test_with_slashes_the_month_comes_first():
    assert parse_when("01/02/2030 8am") == parse_when("2030-01-02 8am") == parse_when("1/2/30 8am")
    assert parse_when("6/21 8am") == parse_when("June 21 8am")


@pytest.mark.parametrize("saved", SAVED)
def test_hosts_on_standard_input(hr, saved):
    assert hr("hostlist", input=SAVED[saved]("a1\na2\n"), text=False).stdout == b"a[1-2]\n"
