"""How the times of events and readings become steps."""

import numpy as np
import pandas as pd
import pytest

import spikegraph as sg

GRAPHS = pd.DataFrame({"recording": [f"r{at}" for at in range(30)], "label": ["a", "b"] * 15})
EDGES = pd.DataFrame({"source": ["left"], "target": ["right"]})


def load(like=None, **keywords):
    return sg.load(**({"like": like} if like else {"graphs": GRAPHS, "edges": EDGES}), quiet=True, **keywords)


def events(delay=lambda at: 0):
    """Twenty in each recording, at thousandths of a second within its first second."""
    random = np.random.default_rng(0)
    rows = [
        (f"r{at}", delay(at) + time / 1000, random.choice(["left", "right"]))
        for at in range(30)
        for time in random.integers(1000, size=20)
    ]
    return pd.DataFrame(rows, columns=["recording", "time", "node"])


def readings(times):
    rows = [
        (f"r{at}", time, node, step) for at in range(30) for step, time in enumerate(times) for node in EDGES.iloc[0]
    ]
    return pd.DataFrame(rows, columns=["recording", "time", "node", "angle"])


def same(one, other):
    return all(mine.x.equal(theirs.x) for mine, theirs in zip(one, other, strict=True))


CLOCKS = {
    "running": lambda at: 2 * at,
    "offset": lambda at: 30,
    "negative": lambda at: -0.5,
    "overlapping": lambda at: 0.137 * (at * 7 % 11),
    "since 1970": lambda at: 1.7e9 + 3 * at,
    "one class after the other": lambda at: 2 * at + 100 * (at % 2),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_the_same_events_give_the_same_steps_on_any_clock(clock):
    own, moved = load(events=events()), events(CLOCKS[clock])
    assert same(load(own, events=moved), own) and same(load(events=moved), own)
    assert same(load(own, events=moved[moved["recording"] == "r7"]), own[7:8])


def test_a_delay_that_tells_the_class_is_kept_and_another_clock_is_then_refused():
    table = events(lambda at: 3 * (at % 2))
    own = load(events=table, step=0.5)
    assert own.lengths().tolist() == [2, 8] * 15 and not own[1].x[:, :, :6].any()
    assert load(events=table, step=0.5, start="first").lengths().tolist() == [2] * 30
    later = table.assign(time=table["time"] + 50)
    with pytest.raises(sg.InputError, match=r"begins at 53.*`start="):
        load(own, events=later)
    assert same(load(own, events=later, start=50), own)
    with pytest.raises(sg.InputError, match="`start=0"):
        load(events=later)


def test_no_test_label_chooses_the_start():
    split = ["train"] * 6 + ["val"] * 4 + ["test"] * 20
    table = events(lambda at: 3 * (at % 2) * (at >= 10))
    found = sg.load(graphs=GRAPHS.assign(split=split), edges=EDGES, events=table, step=0.5, quiet=True)
    assert found.lengths().max() == 2


@pytest.mark.parametrize("stray", [10_000, 50, -40])
def test_a_stray_time_is_refused_by_its_row(stray):
    own, table = load(events=events()), events()
    table.loc[24, "time"] = stray
    for like in (None, own):
        with pytest.raises(sg.InputError, match=f"row 25: the time {stray} .*'r1'"):
            load(like, events=table)


@pytest.mark.parametrize("factor", [100, 60, 1 / 60, 1e-3])
def test_new_times_in_another_unit_are_refused_until_the_step_is_given(factor):
    own, table = load(events=events(), step=0.05), events()
    table["time"] *= factor
    with pytest.raises(sg.InputError, match="`step="):
        load(own, events=table)
    assert same(load(own, events=table, step=0.05 * factor), own)


@pytest.mark.parametrize("hertz, decimals, count", [(30, 3, 7), (30, 2, 400), (128, 3, 900), (3, 1, 50)])
def test_each_regular_sample_has_its_own_step_though_its_time_was_rounded(hertz, decimals, count):
    own = load(readings=readings((np.arange(count) / hertz).round(decimals)))
    assert own[0].x[0, 0].tolist() == list(range(count))
    longer = readings((5 + np.arange(1, 1 + 5 * count) / hertz).round(decimals))
    assert load(own, readings=longer[longer["recording"] == "r0"])[0].x[0, 0].tolist() == list(range(5 * count))


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%H:%M:%S", "%d/%m/%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ"])
def test_readings_at_dates_and_times_of_day(form):
    table = readings(pd.date_range("2024-03-25 10:00:58", periods=4, freq="s").strftime(form))
    assert load(readings=table)[0].x[0, 0].tolist() == [0, 1, 2, 3]
    assert load(readings=table.rename(columns={"time": "when"}), time="when", step="2s")[0].x[0, 0].tolist() == [
        0.5,
        2.5,
    ]


def test_a_gap_in_long_form_holds_the_reading_before():
    table = readings(range(4)).rename(columns={"angle": "value"}).assign(channel="angle").astype({"value": float})
    table.loc[4, "value"] = np.nan
    found = load(readings=table)
    assert found[0].x[0, 0].tolist() == [0, 1, 1, 3] and any("1 reading(s) are missing" in each for each in found.notes)


def test_signed_events_do_not_cancel_and_a_count_is_not_negative():
    table = pd.concat([readings([0, 1]).assign(value=sign) for sign in (1, -1)]).drop(columns="angle")
    own = load(events=table)
    assert own.feature_names == ["channel 0 down", "channel 0 up"] and own[0].x.eq(1).all()
    assert load(own, events=table[table["value"] > 0])[0].x[0].tolist() == [[0, 0], [1, 1]]
    with pytest.raises(sg.InputError, match="row 121: 'count' is -1"):
        load(events=table.rename(columns={"value": "count"}))


def test_events_and_readings_do_not_stand_in_for_each_other():
    with pytest.raises(sg.InputError, match="with `readings="):
        load(load(readings=readings(range(4))), events=events())
    with pytest.raises(sg.InputError, match="with `events="):
        load(load(events=events()), readings=readings(range(4)))
