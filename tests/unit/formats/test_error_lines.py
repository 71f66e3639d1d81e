import pytest

from headrace.formats.error_lines import common_patterns, generalized, telling_line


@pytest.mark.parametrize(
    ("output", "line"),
    [
        ('Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3\n', "KeyError: 3"),
        (
            "java.io.IOException: full\n\tat a.B.c(B.java:3)\n\t... 2 more\n",
            "java.io.IOException: full",
        ),
        ("Error in f(x) : no data\nCalls: g -> f\nExecution halted\n", "Error in f(x) : no data"),
        ("a.c:3: error: bad\nmake: *** [all] Error 1\n", "a.c:3: error: bad"),
        ("cannot open x\ncleaning up\n=====\n", "cannot open x"),
        ("warning: cannot load a plug-in\nthe matrix is singular\n", "the matrix is singular"),
        ("10%\r50%\r\x1b[31mFATAL: no licence\x1b[0m\r\n", "FATAL: no licence"),
        ("failed once\n" + "step done\n" * 5 + "diverged\n", "diverged"),
        ("\n---\n", None),
    ],
)
def test_the_telling_line(output, line):
    assert telling_line(output) == line


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("cannot open '/data/s 1'", "cannot open '<path> <n>'"),
        ("liver_R1.fastq.gz: bad header", "<path>: bad header"),
        ("no data/a/b or ./x", "no <path> or <path>"),
        ("at 2026-01-02T03:04:05 loss=-1.5e-3 on node12", "at <n>-<n>-<n>T<n> loss=<n> on node<n>"),
        ("job ƒ2oLkTLb, f3Zq1TLb at 0x7ffe12", "job <id>, <id> at <id>"),
        ("run 550e8400-e29b-41d4-a716-446655440000 failed", "run <id> failed"),
        ("numpy.linalg.LinAlgError: I/O  error", "numpy.linalg.LinAlgError: I/O error"),
    ],
)
def test_what_differs_between_runs_is_generalized(line, pattern):
    assert generalized(line) == pattern


def test_a_word_that_takes_many_values_is_a_value_and_one_that_takes_few_is_not():
    samples = [f"sample {name} has no reads" for name in ("liver", "lung", "skin", "brain")]
    keys = [f"KeyError: '{name}'" for name in "abcd"]
    apart = ["No module named 'numpy'", "No module named 'scipy'"]
    apart += [f"error: {word}" for word in ("full", "expired", "diverged", "locked")]
    patterns = common_patterns(samples + keys + apart)
    assert {patterns[line] for line in samples} == {"sample <*> has no reads"}
    assert {patterns[line] for line in keys} == {"KeyError: <*>"}
    assert [patterns[line] for line in apart] == apart
