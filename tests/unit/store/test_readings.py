import pytest

from headrace.model.orders import Measured


def report(model, job, rank, memory, cores):
    figures = 1.0, memory, cores, cores / 2, memory, memory, 0.0
    model.agents[rank].reports.append(Measured(job, 1, model.now, *figures))


@pytest.mark.parametrize(("nodes", "seconds"), [(1, 1000), (32, 150)])
def test_readings_stay_few_and_keep_the_peaks_and_the_means(make_model, nodes, seconds):
    model = make_model(nodes=nodes, checked=False)
    job = model.start(nodes=nodes)
    for second in range(seconds):
        model.tick(1)
        for rank in range(nodes):
            report(model, job, rank, 900 if second == 17 else 100, cores=second % 2)
        model.settle()
    readings = model.store.readings.of(job)
    first = [reading for reading in readings if reading.rank == 0]
    assert len(readings) <= 2048 and 32 <= len(first) <= 256
    assert [each.memory for each in first if each.gpu_memory > 100] == [900]
    assert sum(each.seconds for each in first) == seconds and first[-1].time == model.now
    assert sum(each.cores * each.seconds for each in first) == pytest.approx(seconds / 2, rel=0.01)
    assert max(each.seconds for each in first) < seconds / 15


def test_a_repeated_report_is_kept_once_and_a_purge_leaves_none(make_model):
    model = make_model()
    job = model.start()
    for _ in range(2):
        report(model, job, 0, 100, 1.0)
    model.finish(job)
    assert len(model.store.readings.of(job)) == 1
    model.store.purge.remove_jobs([job])
    assert model.store.readings.of(job) == []
