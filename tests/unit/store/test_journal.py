from headrace.model.job.urgency import HOLD


def follow(model, after=0):
    entries = []
    while page := model.store.events.journal(after):
        entries += page
        after = page[-1][0]
    return entries


def test_the_journal_has_no_gap_or_repeat_from_any_cursor(make_model):
    model = make_model(cores=2)
    ids = model.submit_many(3)
    model.settle()
    model.cancel(ids[2])
    model.submit_many(2)
    model.restart()
    model.connect_all()
    model.drain()
    entries = follow(model)
    assert [seq for seq, _, _ in entries] == list(range(1, 31))
    for cursor in range(len(entries) + 2):
        assert follow(model, cursor) == entries[cursor:]
    for job in ids:
        assert [event for _, job_id, event in entries if job_id == job] == model.events(job)


def test_the_journal_is_in_the_order_of_the_steps(make_model):
    model = make_model(cores=2)
    first, _second = model.submit_many(2)
    posted = model.step().events
    model.cancel(first)
    posted += model.step().events
    expected = [(job.id, event.to_entry()) for job, event in posted]
    assert [entry[1:] for entry in follow(model)] == expected


def test_a_long_journal_comes_in_pages(make_model):
    model = make_model()
    model.submit_many(600, urgency=HOLD)
    model.step()
    assert len(model.store.events.journal(0)) < 2400
    assert [seq for seq, _, _ in follow(model)] == list(range(1, 2401))


def test_pages_of_a_jobs_eventlogs_join_up(make_model):
    model = make_model()
    model.finish(job := model.start())
    for log in ("main", "exec"):
        pages = [model.store.events.page(job, log, limit=1)]
        while pages[-1].more:
            pages.append(model.store.events.page(job, log, pages[-1].cursor, limit=1))
        assert len(pages) > 2
        assert [event for page in pages for event in page.events] == model.events(job, log=log)
