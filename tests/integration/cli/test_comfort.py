"""Help, suggestions, colour, closed pipes and metrics."""

import contextlib
import os
import pty
import re
import shlex

import pytest

from headrace.cli.console import Parser
from headrace.cli.main import COMMANDS, module_of

ALL = [
    [name, *sub]
    for name, entry in COMMANDS.items()
    for sub in ([[key] for key in entry] if isinstance(entry, dict) else [[]])
]


def test_every_command_has_examples_in_its_help_and_accepts_them():
    checked = set()
    for words in ALL:
        module, name = module_of(words), " ".join(["headrace", *words])
        assert name in module.__doc__.partition("\nexample")[2], name
        for example in re.findall(rf"^  (?:.*\| )?{name} (.*)", module.__doc__, re.MULTILINE):
            lexer = shlex.shlex(example, posix=True, punctuation_chars="|>;&")
            lexer.whitespace_split = True
            arguments = [*lexer, ";"]
            end = next(n for n, word in enumerate(arguments) if word in ("|", ">", ";", "&&"))
            module.configure(parser := Parser(name, ""))
            parser.parse(arguments[:end])
            checked.add(words[0])
    assert checked >= {"run", "submit", "bulksubmit", "batch", "jobs", "cancel", "start"}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("sumbit", "submit"),
        ("job atach", "attach"),
        ("attach", "job attach"),
        ("drain", "queue drain or resource drain"),
    ],
)
def test_a_mistyped_command_gets_a_suggestion(hr, typed, meant):
    assert f"did you mean {meant}?" in hr.refusal(*typed.split(), status=2)


def on_a_terminal(hr, words, **variables):
    master, slave = pty.openpty()
    process = hr.spawn(*words, stdout=slave, stderr=slave, env=hr.env | variables)
    os.close(slave)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that nobody has it open
        while more := os.read(master, 65536):
            shown += more
    os.close(master)
    process.wait()
    return shown


def test_no_color_is_heeded(hr):
    job = hr.sh("false")
    job.wait()
    colour = re.compile(rb"\x1b\[(\d+;)*[39]\d[;m]")
    hr.env["TERM"] = "xterm"
    for line in "jobs -a", f"job eventlog -H {job.id}", "submit --wait --progress false":
        assert colour.search(on_a_terminal(hr, line.split(), NO_COLOR="")), line
        assert not colour.search(on_a_terminal(hr, line.split(), NO_COLOR="1")), line
    assert colour.search(on_a_terminal(hr, ["jobs", "-a", "--color"], NO_COLOR="1"))


def test_help_scripts_and_metrics_are_quiet_on_a_closed_pipe(hr):
    reader, writer = os.pipe()
    os.close(reader)
    for line in "--help", "submit --help", "completion bash", "job stats --prometheus":
        assert hr.spawn(*line.split(), stdout=writer).communicate()[1] == "", line
    os.close(writer)


def test_prometheus_reads_the_metrics(hr):
    parse = pytest.importorskip("prometheus_client.parser").text_string_to_metric_families
    hr.start("--test-size=1", "--test-cores=4")
    odd = 'a"b\\c'
    purged, *_ = hr.instance.wait([hr.sh("true"), hr.sh("true"), hr.sh("false", queue=odd)])
    hr.instance.purge(purged.id)
    hr.sh(hr.gate().wait, cores_per_task=3).wait_event("start")
    families = list(parse(hr("job", "stats", "--prometheus").stdout))
    assert {family.type for family in families} == {"gauge", "counter"}
    samples = [sample for family in families for sample in family.samples]
    assert {(s.name, *s.labels.values()): s.value for s in samples if s.value} == {
        ("headrace_jobs", "run"): 1,
        ("headrace_jobs", "inactive"): 2,
        ("headrace_job_results", "completed"): 1,
        ("headrace_job_results", "failed"): 1,
        ("headrace_queue_jobs", odd, "inactive"): 1,
        ("headrace_queue_job_results", odd, "failed"): 1,
        ("headrace_purged_jobs_total",): 1,
        ("headrace_cores",): 4,
        ("headrace_cores_used",): 3,
    }
    assert "--json" in hr.refusal("job", "stats", "--json", "--prometheus", status=2)
