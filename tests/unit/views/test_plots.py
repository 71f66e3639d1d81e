from headrace.views.web.plots import plot


def test_a_long_series_is_thinned_without_losing_a_spike():
    series = [(t, {31_337: 9.0, 70_001: -1.0}.get(t, 4.0)) for t in range(100_000)]
    drawn = plot("loss", series)
    assert len(drawn.points) < 1000 and drawn.points == sorted(drawn.points, key=lambda p: p[0])
    assert {y for _, y in drawn.points} == {0, 50, 100}
    assert (drawn.top, drawn.bottom, drawn.latest) == ("9", "-1", "4")


def test_the_scale_reaches_from_zero_to_the_limit():
    drawn = plot("memory", [(0, 1), (10, 2)], covers=[0], limit=4)
    assert (drawn.points, drawn.limit) == ([(0, 75), (100, 50)], 0)


def test_a_single_value_and_the_largest_ones_stay_in_the_box():
    assert plot("one", [(5, 3)]).points == [(100, 50)]
    assert plot("wide", [(0, -1.7e308), (1, 1.7e308)]).points == [(0, 100), (100, 0)]
