import pytest

from headrace.errors import RefusedError

from support.harness import await_lines, kill_and_wait
from support.steps import held, release


def test_dependencies_cross_a_batch_job_both_ways_through_kills_of_both_managers(hr):
    hr.start("--test-cores=3")
    producer, plain = held(hr, makes="mesh"), held(hr)
    script = f"""
        headrace submit --needs='mesh?scope=parent' --dependency=afterok:../{plain.id} \\
            --makes='field?scope=parent' true
        headrace submit --quiet --dependency='message:seen?scope=parent' \\
            --makes='broken?scope=parent' false
    """
    flags = "-n1", "--output=none", "--makes=field", "--makes=broken"
    batch = hr.instance.job(hr("batch", *flags, input=script).stdout.strip())
    consumer, doomed = hr.sh("true", needs="field"), hr.sh("true", needs="broken")
    (solver,) = await_lines(batch)
    with hr.instance.nested(batch) as inner:
        why = str(inner.job(solver).why())
        assert "the symbol mesh in the enclosing instance (or for a first job there" in why
        with pytest.raises(RefusedError, match=r"enclosing instance is \.\./ID"):
            inner.submit(["true"], dependencies=f"afterok:{plain.id}")
        kill_and_wait(inner.uptime()["pid"])
    release(producer)
    hr.kill_manager()
    release(plain)
    assert consumer.wait().success and batch.info().state == "RUN"
    hr("symbol", "send", "seen")
    assert batch.wait().success, hr("why", batch.id).stdout + batch.output()
    assert "failed to make broken" in doomed.wait().exception.note
