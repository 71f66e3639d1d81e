import subprocess

from support.shell import needs_clients, results

pytestmark = needs_clients

SNAKEMAKE = ("snakemake", "--executor=flux", "--jobs=2", "--seconds-between-status-checks=1")
SNAKEFILE = """
rule shout:
    input: "word.txt"
    output: "shout.txt"
    shell: "tr a-z A-Z < {input} > {output}"

rule word:
    output: "word.txt"
    shell: "echo hello > {output}"

rule bad:
    output: "bad.txt"
    shell: "echo no luck >&2; exit 3"

rule endless:
    output: "endless.txt"
    shell: "read line < gate; sleep infinity"
"""


def test_a_chain_of_rules(hr, shell):
    (hr.cwd / "Snakefile").write_text(SNAKEFILE)
    shell(*SNAKEMAKE)  # no manager runs yet, and Snakemake's Python could not be one
    assert (hr.cwd / "shout.txt").read_text() == "HELLO\n"
    assert results(hr.instance) == ["COMPLETED", "COMPLETED"]


def test_a_failure_and_a_cancel_are_errors_of_their_rules(hr, shell):
    """The cancel comes from outside: the plug-in's own fails before it makes any Flux call."""
    (hr.cwd / "Snakefile").write_text(SNAKEFILE)
    gate = hr.gate()
    command = *SNAKEMAKE, "--keep-going", "bad", "endless"
    snakemake = shell.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    gate.open()
    (endless,) = [
        job
        for job in hr.instance.last(None)
        if "endless:" in " ".join(job.jobspec()["tasks"][0]["command"])
    ]
    endless.cancel()
    log, _ = snakemake.communicate()
    assert snakemake.returncode == 1
    assert f"Flux job '{endless.id}' failed" in log
    assert "finished with non-zero exit code" in log
    assert sorted(results(hr.instance)) == ["CANCELED", "FAILED"]
    assert "no luck" in (hr.cwd / ".snakemake/flux_logs/bad.log").read_text()
