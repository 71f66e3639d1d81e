import pytest

from headrace.errors import FormatError
from headrace.formats.table import read_table

NASTY = "a  'b' \"c\" $(touch ran); `touch ran` $HOME * \\ {name} {}"


def rows(text, *wanted):
    return read_table(text, lambda names: [w for w in wanted if w not in names], None).rows


@pytest.mark.parametrize(
    "text",
    [
        'name,dose\na b,"1,5"\n',
        'name, dose\na b, "1,5"\n',
        "name;dose\na b;1,5\n",
        "name\tdose\na b\t1,5\n",
        "name|dose\na b|1,5\n",
        "sep=;\nname;dose\na b;1,5\n",
        "Doses, by name;;\n;;\nname;dose;\na b;1,5;\n;;\n",
    ],
)
def test_the_separator_and_the_heading_are_found(text):
    assert rows(text, "dose") == [("a b", "1,5")]


def test_a_single_column_is_not_split():
    assert rows("dose\n1,5\n", "dose") == [("1,5",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3\n", "line 4: it has 1 cell, and the heading has 2"),
        ("a,b\n1,2,5\n", "line 2: it has 3 cells.*put quotes"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3: .*quotes"),
        ("x;y\n1;2\n", "line 1: there is no column 'a'; it has x, y"),
        ("\n", "it is empty"),
        ("PK\3\4\0", "save it as CSV"),
    ],
)
def test_a_malformed_table_is_refused(text, message):
    with pytest.raises(FormatError, match=message):
        rows(text, "a")


def test_columns_fill_the_command_and_the_options(hr):
    table = "Sample Name,file,note,v.2\nZoë,/d/a.dat,,7\n"
    words = "printf", "[%s]", "{sample name}", "{file./%}", "{note}", "{v.2:>02}", "{1}", "{seq1}"
    job = hr("bulksubmit", "--table=-", "--job-name={Sample Name}", *words, input=table).stdout
    job = hr.instance.job(job.strip())
    assert job.wait().name == "Zoë"
    assert job.output() == "[Zoë][a][][07][/d/a.dat][1]"


@pytest.mark.parametrize(
    "words",
    [
        ("printf", "%s", "{name}"),
        ("sh", "-c", "printf %s {name}"),
        ("env", "bash", "-ec", 'printf "%s" "{name}"'),
        ("sh", "-c", "printf '%s' '{name}'"),
        ("--env=CELL={name}", "sh", "-c", 'printf %s "${CELL}"'),
    ],
)
def test_a_cell_stays_one_argument_and_no_shell_reads_it(hr, words):
    table = 'name,n\n"' + NASTY.replace('"', '""') + '",1\n'
    job = hr("bulksubmit", "--wait", "--table=-", *words, input=table).stdout.strip()
    assert hr.instance.job(job).output() == NASTY
    assert not (hr.cwd / "ran").exists()


def test_nothing_is_submitted_from_a_table_with_a_fault(hr):
    def refusal(table, *words):
        return hr.refusal("bulksubmit", "--table=-", *words, input=table)

    assert "no column 'nmae'; it has name, n" in refusal("name,n\na,1\n", "echo", "{nmae}")
    assert "2 columns have the name in {a}" in refusal("a,A\n1,2\n", "echo", "{a}")
    assert "(in the job of line 4)" in refusal("a\n1\n\nx\n", "-n{a}", "true")
    assert hr.instance.last() == []


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        (b"a,b\nx,1\nTotal,1\n", b"last row, 'Total'"),
        (b"a,b\nZo\xeb,1\n", b"line 2 is not UTF-8"),
        (b"a,b\nx,1\n#y,1\n", b"line 3 begins with #"),
    ],
)
def test_what_a_spreadsheet_may_have_done_is_pointed_out(hr, table, warning):
    words = "bulksubmit", "--dry-run", "--table=-", "echo", "{a}"
    assert warning in hr(*words, input=table, text=False).stderr
