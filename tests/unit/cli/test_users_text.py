"""What the user typed reaches the task unchanged, but for its placeholders."""

import re
from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from headrace.cli.commands import bulksubmit
from headrace.cli.console import Parser
from headrace.cli.main import module_of
from headrace.cli.submitting import bulk
from headrace.client.jobspec.paths import PathCheck
from headrace.errors import HeadraceError
from headrace.formats import mustache
from headrace.formats.tree import get_path

SCRAPS = [*"{}{}$$'\"\\ \n:=.-%/a0é\udcff", "{{", "}}", "{}", "{cc}", "${cc}", "{{id}}", "{seq}"]
SCRAPS += ["id", "cc", "{0}", "$HOME", "{{literal.id}}", "{{name}}", "--"]
texts = st.lists(st.sampled_from(SCRAPS), max_size=8).map("".join)
inputs = texts.filter(lambda text: not text.startswith(":::"))
# Nested braces, none of which is a placeholder or is doubled at both ends.
code = st.recursive(
    st.sampled_from(['"a":1', "print $1", "${x}", "${1}", "${cc}", "'$$'", "1,2"]),
    lambda inner: (
        st.builds('{{"k":{}}}'.format, inner) | st.builds("{{ {}}},{{{} }}".format, inner, inner)
    ),
    max_leaves=5,
)
quick = settings(max_examples=150, deadline=None)


def planned(command, *words):
    """The parts of each job that the command would submit."""
    module, parser, jobs = module_of([command]), Parser(command, ""), []
    module.configure(parser)

    def keep(args, plan, *_):
        jobs.extend(each.submission.parts for each in plan)

    with (
        mock.patch.object(bulk, "submit_planned", keep),
        mock.patch.object(bulksubmit, "submit_planned", keep),
    ):
        module.run(parser.parse(list(words)))
    return jobs


def launched(text):
    return mustache.render(text, {"id": "ID", "name": "NAME"}.get)


def arguments(*words):
    """What the only job's program receives."""
    (job,) = planned(*words)
    return list(map(launched, job.command[1:]))


def system(job, path):
    return get_path(job.template, f"attributes.system.{path}")


@quick
@given(st.lists(texts, max_size=3))
def test_submit_changes_no_word(words):
    (job,) = planned("submit", "app", *words)
    assert job.command == ["app", *words]


@quick
@given(texts)
def test_copies_change_only_their_number(word):
    (job,) = planned("submit", "--cc=7", "app", word)
    assert job.command[1].replace("7", "{cc}") == word
    assert "$7" not in job.command[1].replace("$$", "")


@quick
@given(inputs, inputs)
def test_inputs_arrive_byte_for_byte(one, other):
    flags = "--cc=7", "--env=X=<{0}>", "--job-name=n{0}", "--output=/o{0}{1}"
    (job,) = planned(
        "bulksubmit", *flags, "app", "{0}", "{0}{1}", "{cc}{1}", ":::", one, ":::", other
    )
    assert list(map(launched, job.command)) == ["app", one, one + other, "7" + other]
    expanded = system(job, "shell.options.env-expand")
    assert (launched(expanded["X"]) if expanded else job.environment["X"]) == f"<{one}>"
    assert system(job, "job.name") == "n" + one
    assert launched(system(job, "shell.options.output.stdout.path")) == f"/o{one}{other}"


@quick
@given(code, code)
def test_code_around_a_placeholder_stays_as_it_is(before, after):
    words = "bulksubmit", "--cc=7", "app", before, f"{before} {{}} {after}", ":::", "z"
    assert arguments(*words) == [before, f"{before} z {after}"]


@quick
@given(inputs)
def test_any_command_is_taken_or_refused_in_words(word):
    try:
        (argument,) = arguments("bulksubmit", "app", word, ":::", "z")
    except HeadraceError as error:
        assert "{" in str(error)
    else:
        assert argument == word or re.search(r"\{(\d*|seq)([.:][^{}]*)?\}|\{\{", word)


@quick
@given(texts)
def test_a_cell_arrives_as_it_was_typed(tmp_path_factory, cell):
    assume(cell and cell == cell.strip() and not mustache.TAG.search(cell))
    table = tmp_path_factory.getbasetemp() / "cells.csv"
    table.write_text('a,b\n"' + cell.replace('"', '""') + '",1\n', errors="surrogateescape")
    words = f"--table={table}", "--sep=,", "app", "{a}", '{"a":{"b":{b}}}', "${a}"
    assert arguments("bulksubmit", *words) == [cell, '{"a":{"b":1}}', "${a}"]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("{{}}", "{}"),
        ("{{{}}}", "{z}"),
        ("x{{2}}", "x{2}"),
        ("{{print $1}}", "{print $1}"),
        ('{{"a":{{"b":"{}"}}}}', '{"a":{"b":"z"}}'),
        ("{{1,2},{3,4}}", "{{1,2},{3,4}}"),
        ("{{.Name}} {{unknown}}", "{{.Name}} {{unknown}}"),
        ("{}.{{id}} {{literal.id}}", "z.ID {{id}}"),
        ("${files[{cc}]} ${x:-{}} ${} ${0} $${cc}", "${files[7]} ${x:-z} $z ${0} $$7"),
        ("{:>3}{seq1:02}", "  z01"),
    ],
)
def test_placeholders_and_their_escapes(word, expected):
    assert arguments("bulksubmit", "--cc=7", "app", word, ":::", "z") == [expected]


def test_the_cure_for_a_misread_placeholder_works():
    with pytest.raises(HeadraceError, match="for that text itself, write") as refusal:
        planned("bulksubmit", "grep", "{2}", ":::", "z")
    cure = str(refusal.value).split()[-1]
    assert arguments("bulksubmit", "grep", cure, ":::", "z") == ["{2}"]


def test_inputs_between_nuls_keep_every_byte(tmp_path):
    (tmp_path / "list").write_bytes(b" a\r\n\0b\r\0c\n")
    words = "app", "{}", "::::", str(tmp_path / "list")
    jobs = planned("bulksubmit", r"--sep=\0", *words)
    assert [job.command[1] for job in jobs] == [" a\r\n", "b\r", "c\n"]
    with pytest.raises(HeadraceError, match="give --sep"):
        planned("bulksubmit", *words)


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("submit --cc=1-6 --output=o", "--output: several jobs write"),
        ("submit --cc=1-6 --output=o{cc} --error={{name}}.{{task.id}}", "--error: several jobs"),
        ("bulksubmit --output={./}.log app ::: a/x b/y c/x", "x.log"),
        ("submit --cc=1-6 --output=log/{cc}.txt", "there is no folder"),
        ("submit --error=log/{{id}}/e", "there is no folder"),
        ("submit --cc=1-6 --cwd=gone --output=o{cc}", "--cwd: there is no folder"),
        ("submit --cc=1-6 --input=in{cc}", "--input: there is no file"),
        ("submit --input=/dev/fd/63", "--input: jobs cannot open /dev/fd/63"),
        ("submit --cwd=later --input=later --needs=maker", None),
        ("submit --cc=1-6 --input=in{{task.id}} --output=/dev/stdout", None),
        ("submit --output=o --error=o", None),
        ("submit --cc=1-6 --output=o{cc} --error=e{{id.dec}}", None),
        ("submit --cc=1-6 --output={{name}} --job-name=n{cc}", None),
        ("submit --cc=1-6 --output=o -o output.mode=append", None),
        ("submit --cc=1-6 --output=/dev/null --error={{tmpdir}}/e", None),
    ],
)
def test_output_that_would_be_lost_is_warned_of_once(words, warning, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings = []
    check = PathCheck(warnings.append)
    for job in planned(*words.split(), *([] if ":::" in words else ["app"])):
        check.see(job)
    assert [warning in text for text in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("command", "words", "expected"),
    [
        ("job attach", "--tail 2 f2oLkTLb", {"tail": 2, "id": "f2oLkTLb"}),
        ("job attach", "--tail 16777216", {"tail": 10, "id": "16777216"}),
        ("job attach", "f2oLkTLb --tail", {"tail": 10}),
        ("jobs", "--width 80 --color never", {"width": 80, "color": "never", "ids": []}),
        ("jobs", "--width --color f2oLkTLb", {"width": 0, "color": "always", "ids": ["f2oLkTLb"]}),
        ("job eventlog", "-L auto f2oLkTLb", {"color": "auto"}),
    ],
)
def test_an_optional_value_may_be_the_next_word(command, words, expected):
    module_of(command.split()).configure(parser := Parser(command, ""))
    assert expected.items() <= vars(parser.parse(words.split())).items()
