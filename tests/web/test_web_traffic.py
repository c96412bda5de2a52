import numpy as np
import pytest

from influence.errors import InputError
from scenarios.web import WebModel
from scenarios.web.simulation.traffic import WARM_UP_ROUNDS, write_arrival_times


def get_arrivals(model, row):
    world = model.world
    request_count = write_arrival_times(
        world.rounds[row, 0], world.recorded_arrivals, world.arrival_buffer
    )
    return world.arrival_buffer[:request_count].copy()


@pytest.mark.parametrize(
    ("pattern", "lengths"),
    [("XXY", [110, 112, 22]), ("xyy", [110, 22, 22]), ("A20 B110, A20", [20, 112, 22])],
)
def test_a_pattern_has_its_phases_and_ramps(pattern, lengths):
    model = WebModel(pattern=pattern)
    rounds = model.world.rounds[WARM_UP_ROUNDS:, 0]
    assert np.bincount(rounds["phase"]).tolist() == lengths
    assert model.settings.steps == WARM_UP_ROUNDS + sum(lengths)
    rates, steady = rounds["requests"] / 60, rounds["ramp"] == 0
    assert rates[~steady] == pytest.approx([63.7, 73.4, 73.4, 63.7], abs=0.06)
    assert rates[steady] / np.array([60, 80])[rounds["context"][steady]] == pytest.approx(
        1, abs=0.1
    )


def test_gaps_are_even_in_a_context_and_change_evenly_on_a_ramp():
    model = WebModel(pattern="A1 B1")
    assert np.ptp(np.diff(get_arrivals(model, WARM_UP_ROUNDS))) < 1e-12
    gaps = np.diff(
        [*get_arrivals(model, WARM_UP_ROUNDS + 1), *(60 + get_arrivals(model, WARM_UP_ROUNDS + 2))]
    )
    assert gaps == pytest.approx(np.linspace(1 / 60, 1 / 80, len(gaps)), rel=1e-3)


def test_steps_setting_scales_the_pattern():
    rounds = WebModel(steps=494).world.rounds[WARM_UP_ROUNDS:, 0]
    assert np.bincount(rounds["phase"]).tolist() == [220, 222, 42]


@pytest.mark.parametrize(
    ("name", "text", "phases"),
    [
        ("rates.txt", "# per second\n50\n\n70.5\n0\n", [0, 0, 0]),
        ("rates.csv", "\ufeffminute,Arrival_Rate\n1,50\n2,70.5\n3,0\n", [0, 0, 0]),
        ("rates.tsv", "context\trate\nday\t50\nday\t70.5\nnight\t0\n", [0, 0, 1]),
    ],
)
def test_rates_are_read_from_a_file(tmp_path, name, text, phases):
    (tmp_path / name).write_text(text, encoding="utf-8")
    model = WebModel(rates=tmp_path / name)
    model.run()
    history = model.history()[WARM_UP_ROUNDS:]
    assert history["rate"].tolist() == [50, 70.5, 0]
    assert history["phase"].tolist() == phases


def test_gaps_file_reproduces_every_arrival_time(tmp_path):
    gaps = np.random.default_rng(0).exponential(0.05, 3000)
    np.savetxt(tmp_path / "gaps.txt", gaps)
    model, times = WebModel(gaps=tmp_path / "gaps.txt"), gaps.cumsum()
    assert model.settings.steps == WARM_UP_ROUNDS + 2
    replayed = [
        *get_arrivals(model, WARM_UP_ROUNDS),
        *(60 + get_arrivals(model, WARM_UP_ROUNDS + 1)),
    ]
    assert replayed == pytest.approx(times[times < 120])


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("rates", "", "Cannot read"),
        ("rates", "rate\n", "contains no rates"),
        ("rates", "60\nmany\n", "row 2 is not a rate"),
        ("rates", "rate\n60\n-1\n", "row 3 is not a rate"),
        ("rates", "60\nnan\n", "row 2"),
        ("rates", "0\n0\n", "not all of them 0"),
        ("rates", "1,60\n2,70\n", "several columns"),
        ("rates", "rate,context\n60,a\n70,\n", "without a context"),
        ("gaps", "0.1\ninf\n", "row 2 is not a gap"),
        ("gaps", "0.1\n0.1\n", "add up to 0.2 s"),
    ],
)
def test_invalid_trace_raises_input_error(tmp_path, key, text, message):
    (tmp_path / "trace.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        WebModel(**{key: tmp_path / "trace.csv"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pattern": "ABA"}, "A110 B20 A20"),
        ({"pattern": "A10 C10"}, "Context C"),
        ({"rates": "missing.csv"}, "Cannot read"),
        ({"rates": [60], "gaps": [1]}, "one of them"),
        ({"rates": [60], "contexts": ["a", "b"]}, "1 rates and 2 contexts"),
        ({"servers": (3, 3)}, "repeats"),
        ({"servers": (0, 3)}, "servers"),
        ({"utility_range": (3, 1)}, "lower utility first"),
        ({"learner": "exp4", "learner_options": {"eta": -1}}, "eta is -1"),
    ],
)
def test_invalid_setting_raises_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        WebModel(**settings)
