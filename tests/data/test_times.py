"""The one reader of times, and the columns of edges that it reads."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import spikegraph as sg
from spikegraph.data.readers.source import Table
from spikegraph.data.readers.times import Clock, read_times
from spikegraph.data.timeline import Timeline, past

MARCH_5, DAY = 1_709_596_800, 86_400  # 2024-03-05, in seconds since 1970


def read(cells, format=None):
    return read_times(Table("t.csv", {"when": pd.Series(cells)}, np.arange(len(cells)) + 2), "when", format)


@pytest.mark.parametrize(
    "cells, format",
    [
        (["2024-03-05", "2024-03-25 06:00"], None),
        (["2024/3/5", "2024-03-25T08:00:00+02:00"], None),
        (["05/03/2024", "25/03/2024 6:00"], None),
        (["5.3.2024", "25.03.2024, 06:00:00"], None),
        (["3/5/24", "3/25/24 6:00 AM"], None),
        (["05/03/24", "25/03/24 06"], None),
        (["5 Mar 2024", "March 25, 2024 06:00"], None),
        (["20240305", "20240325060000"], None),
        (["24 065 0", "24 085 6"], "%y %j %H"),
        ([1_709_596_800_000, 1_711_346_400_000], "ms"),
        (pd.to_datetime(["2024-03-05 00:00", "2024-03-25 06:00"]), None),
    ],
)
def test_dates_as_people_write_them(cells, format):
    times, clock = read(cells, format)
    assert times.tolist() == [MARCH_5, MARCH_5 + 20.25 * DAY]
    assert clock.kind == "dates" and clock.time("2024-03-05") == clock.time(date(2024, 3, 5)) == MARCH_5


def test_times_of_day_and_plain_numbers():
    assert read(["9:05", "09:05:01,5", "25:00:00"])[0].tolist() == [32_700, 32_701.5, 90_000]
    assert read(pd.to_timedelta([1, 2], "s"))[0].tolist() == [1, 2]
    assert read(["2019", "2020.5"])[1] == read([20240305, 20240345])[1] == Clock()
    assert read([20240305, 20240306])[0].tolist() == [MARCH_5, MARCH_5 + DAY]


@pytest.mark.parametrize(
    "cells, words",
    [
        (["05/03/2024", "06/03/2024"], "line 2.*`time_format='day-first"),
        (["24/03/05", "24/03/25"], "line 2.*`time_format="),
        (["25/03/2024", "26/03/2024", "03/25/2024"], "line 4"),
        (["2024-03-05", "9999-12-31"], "line 3.*1679 to 2260"),
        (["2024-03-05", "1709596800"], "line 3.*are dates"),
        (["2024-03-05", "2024"], "line 3.*are dates"),
        (["2024-03-05", "now"], "line 3"),
        (["2024-03-05", ""], "line 3.*missing"),
        (["5", "2024-03-05"], "line 3"),
    ],
)
def test_what_the_column_does_not_settle_is_refused(cells, words):
    with pytest.raises(sg.InputError, match=words):
        read(cells)


def test_a_format_settles_the_order():
    assert read(["05/03/2024"], "day-first")[0] == read(["03/05/2024"], "month-first")[0] == MARCH_5
    for format in ("dd/mm", "%Q"):
        with pytest.raises(sg.InputError, match="`time_format=` is"):
            Clock(format)


def test_a_time_or_a_window_of_the_other_kind_is_refused():
    dates, numbers = Clock("date"), Clock()
    assert dates.span("30days") == dates.span(timedelta(30)) == 30 * DAY and numbers.span("30") == 30
    for call, value in (
        *((dates.span, 30), (dates.span, "30"), (dates.span, "0days"), (dates.time, 1_709_596_800_000)),
        *((numbers.span, "30days"), (numbers.span, timedelta(30)), (numbers.time, "2010-01-01")),
    ):
        with pytest.raises(sg.InputError, match="The times are"):
            call(value)


@pytest.fixture
def load(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,age,label\n" + "".join(f"{n},{n * n},{'ab'[n % 2]}\n" for n in range(20)))

    def call(edges, **keywords):
        (tmp_path / "edges.csv").write_text(edges)
        return sg.load(nodes=tmp_path / "nodes.csv", edges=tmp_path / "edges.csv", quiet=True, **keywords)

    return call


def pairs(data):
    return sorted({tuple(sorted(pair)) for pair in data.edge_index.t().tolist()})


def test_a_column_in_two_units_is_refused(load):
    with pytest.raises(sg.InputError, match=r"line 3.*another unit"):
        load("source,target,time\n0,1,1709596800\n1,2,1709596900000\n2,3,1709597000\n", time="time")
    earlier = load("source,target,time\n0,1,1709596800\n2,3,1709597000\n", time="time")
    with pytest.raises(sg.InputError, match="another unit than the run's"):
        load("source,target,time\n0,1,1709596800000\n", like=earlier, split=True)
    with pytest.raises(sg.InputError, match="are numbers"):
        load("source,target,time\n0,1,2024-03-05\n", like=earlier, split=True)


@pytest.mark.parametrize("header, flags", [("t,i,j", {"time": "t"}), ("t,i,j", {}), ("year,one,two", {})])
def test_a_column_of_times_is_no_end(load, header, flags):
    assert pairs(load(f"{header}\n0,4,5\n1,5,6\n", **flags)) == [(4, 5), (5, 6)]


def test_a_column_has_one_role(load):
    for flags in ({"time": "1", "source": "1"}, {"time": "3", "weight": "3"}):
        with pytest.raises(sg.InputError, match="cannot be both"):
            load("0 4 5\n1 5 6\n", **flags)


def test_a_table_with_no_header_is_read_by_the_runs_positions(load):
    own = load("when,kind,from,to\n2024-03-05,call,4,5\n2024-03-06,call,5,6\n", time="when")
    assert pairs(load("2024-03-07,call,7,8\n2024-03-08,call,8,9\n", like=own)) == [(7, 8), (8, 9)]
    assert Timeline.of(load("2024-03-07,call,7,8\n", like=own, split=True)).times.tolist() == [MARCH_5 + 2 * DAY]


def test_a_window_keeps_the_edges_and_weights_that_have_not_expired(load):
    edges = "source,target,weight,time\n0,1,1,0\n0,1,2,4\n2,3,1,1\n0,1,4,9\n0,1,8,13\n4,5,1,8\n6,7,1,9\n"
    data = load(edges, time="time", window=5, until=4)
    assert pairs(data) == [(0, 1), (6, 7)] and data.edge_weight.tolist() == [12, 12, 1, 1]
    assert past(data).edge_weight.tolist() == [3, 3, 1, 1]
    assert pairs(load(edges + "8,9,1,20\n", like=data)) == [(8, 9)]
