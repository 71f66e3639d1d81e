"""Jobs and the journal in an asyncio program."""

import asyncio
import subprocess
import sys
import threading
from importlib.resources import files

import psutil
import pytest

import headrace


def watchers():
    return [thread for thread in threading.enumerate() if thread.name == "headrace-watcher"]


def test_many_jobs_are_awaited_with_one_thread(hr):
    gate = hr.gate()
    first = hr.sh(f"{gate.wait}; exit 3", makes="x")
    rest = hr.instance.submit_many([headrace.Jobspec.from_command(["true"], needs="x")] * 500)

    async def main():
        before = threading.active_count()
        everything = asyncio.gather(first, *rest)
        await asyncio.sleep(0)  # one turn of the loop, in which each begins to wait
        assert threading.active_count() == before + 1
        gate.open()
        return await everything, await first

    infos, again = asyncio.run(main())
    assert [info.id for info in infos] == [job.id for job in [first, *rest]]
    assert infos[0] == again and again.returncode == 3


def test_a_job_that_is_awaited_later_does_not_wait_for_an_earlier_one(hr):
    held = hr.sh("true", urgency="hold")

    async def main():
        waiting = asyncio.ensure_future(held)
        for _ in range(3):
            assert (await hr.sh("true")).success
        with pytest.raises(headrace.UnknownJobError):
            await hr.instance.job(12345)
        assert not waiting.done()
        held.cancel()
        return await waiting

    assert asyncio.run(main()).result == "CANCELED"


def test_canceled_waits_leave_the_job_and_nothing_else(hr):
    held = hr.sh("true", urgency="hold")
    seq = list(hr.instance.journal())[-1].seq

    async def main():
        before = psutil.Process().num_fds()
        for _ in range(5):
            for waited in held, anext(hr.instance.journal(seq, follow=True)):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(waited, 0.02)
        for thread in watchers():
            thread.join()
        assert psutil.Process().num_fds() <= before
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
    assert held.info().state == "SCHED"


def test_the_journal_is_the_same_either_way_and_times_out(hr):
    hr.instance.wait(hr.instance.submit_many([headrace.Jobspec.from_command(["true"])] * 300))
    entries = list(hr.instance.journal())

    async def main():
        assert [entry async for entry in hr.instance.journal()] == entries
        with pytest.raises(TimeoutError):
            await anext(hr.instance.journal(entries[-1].seq, follow=True, timeout=0))
        with pytest.raises(headrace.RefusedError, match="not from this instance"):
            await anext(hr.instance.journal(10**9))

    asyncio.run(main())


def test_waits_carry_on_through_a_restart(hr):
    job = hr.sh("true", urgency="hold")
    seen = asyncio.Event()

    async def follow():
        entries = []
        async for entry in hr.instance.journal(follow=True):
            entries.append(entry)
            seen.set()
            if entry.event.name == "clean":
                break
        return entries

    async def main():
        both = asyncio.gather(job, follow())
        await seen.wait()
        hr.kill_manager()
        await asyncio.to_thread(hr, "job", "urgency", job.id, "default")
        return await both

    info, entries = asyncio.run(main())
    assert info.success and entries == list(hr.instance.journal())


def test_a_call_is_awaited(hr):
    async def main():
        with headrace.Executor(hr.instance) as executor:
            return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 5)

    assert asyncio.run(main()) == 32


def test_a_plain_program_loads_neither_asyncio_nor_cloudpickle(hr):
    program = (
        "import headrace, sys; hr = headrace.connect(); hr.submit(['true']).wait()\n"
        "list(hr.journal()); print({'asyncio', 'cloudpickle'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_the_package_says_that_it_is_typed():
    assert (files(headrace) / "py.typed").is_file()
