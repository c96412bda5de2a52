"""Extra columns, logged beside actions and rewards, must not change the detected graph."""

import numpy as np
import pandas as pd
import pytest

import influence
from influence import InputError, pictures, read_log
from tests.sources.samples import assert_same

STEPS, AGENTS = 600, "abcd"
RNG = np.random.default_rng(7)
ACTIONS = RNG.integers(3, size=(STEPS, 4))
NOISE = RNG.normal(size=(STEPS, 4))
WEATHER = RNG.integers(2, size=(STEPS, 1))


def make_long_frame(actions=ACTIONS, rewards=NOISE, **columns):
    keys = {"step": np.arange(STEPS)[:, None], "agent": list(AGENTS)}
    columns = {**keys, "action": actions, "reward": rewards, **columns}
    return pd.DataFrame({n: np.broadcast_to(c, (STEPS, 4)).ravel() for n, c in columns.items()})


def make_wide_frame(template, **columns):
    agent_columns = {
        template.format(a=agent, n=n, field=field, Field=field.title()): values[:, n]
        for n, agent in enumerate(AGENTS)
        for field, values in (("action", ACTIONS), ("reward", NOISE))
    }
    return pd.DataFrame(agent_columns | columns)


def make_confounded_frame():
    actions = np.where(np.random.default_rng(8).random((STEPS, 4)) < 0.6, WEATHER, ACTIONS)
    rewards = NOISE + 2 * WEATHER + (actions[:, :1] == 2) * [0, 2, 0, 0]
    return make_long_frame(actions, rewards, weather=np.array(["dry", "wet"])[WEATHER])


@pytest.mark.parametrize("options", [{}, {"config": "action"}])
def test_common_cause_produces_no_false_edges(options):
    graph = influence.detect(make_confounded_frame(), **options)
    assert graph.pairs() == {("a", "b")}
    assert {entry.kind for entry in graph.undecided} == {"ambiguous"}
    assert "weather" in graph.undecided[0].reason


def test_context_survives_reshaping_and_options_override_it():
    table = make_confounded_frame()
    pivoted = table.pivot(index=["step", "weather"], columns="agent")
    for data in (pivoted, read_log(table).to_frame(), read_log(table).rows(slice(500))):
        assert influence.detect(data).pairs() == {("a", "b")}
    assert not influence.detect(table, state="weather").undecided
    assert "unlogged cause" in influence.detect(table, ignore="weather").undecided[0].reason


def test_shared_numeric_effect_hides_no_edges():
    price = 20 - ACTIONS.sum(axis=1, keepdims=True) + NOISE[:, :1]
    graph = influence.detect(make_long_frame(rewards=(1 + ACTIONS) * price, price=price))
    assert len(graph.pairs()) == 12


def test_shared_nominal_effect_hides_no_edges():
    sides = ACTIONS[:, :3] > 0
    majority = sides.sum(axis=1, keepdims=True) > 1
    rewards = np.column_stack([sides != majority, NOISE[:, 3]])
    graph = influence.detect(
        make_long_frame(ACTIONS > 0, rewards, crowded=np.array(["L", "R"])[1 * majority])
    )
    assert graph.pairs() >= {(a, b) for a in "abc" for b in "abc" if a != b}
    moves = np.array([f"{a}-{b}" for a, b in ACTIONS[:, :2]])[:, None]
    table = make_long_frame(rewards=NOISE + ACTIONS[:, [1, 0, 2, 3]], moves=moves)
    graph = influence.detect(table)
    assert graph.edges == influence.detect(table, ignore="moves").edges
    assert graph.pairs() >= {("a", "b"), ("b", "a")}


def test_results_and_copies_are_not_components():
    total = NOISE.cumsum(axis=0)
    log = read_log(
        make_long_frame(
            funds=50 + total.round(2),
            before=total - NOISE,
            cents=100 * NOISE,
            q_value=NOISE**2,
            opponent_action=ACTIONS[:, ::-1],
            state=ACTIONS[::-1],
            next_state=ACTIONS[::-1, ::-1],
            speed=NOISE[::-1],
        )
    )
    assert [component.name for component in log["a"].components] == ["action", "speed"]
    assert [component.name for component in log["a"].state] == ["state"]


def test_component_equal_to_a_single_agents_reward_is_kept():
    effort = np.column_stack([-NOISE[:, 0], NOISE[::-1, 1:]])
    assert read_log(make_long_frame(effort=effort)).columns["effort"].startswith("component")


@pytest.mark.parametrize("template", ["{field}{n}", "{field}[{n}]", "{a}{Field}", "{Field} ({a})"])
def test_wide_column_name_templates(template):
    log = read_log(make_wide_frame(template))
    assert log.names == (tuple(range(4)) if "{n}" in template else tuple(AGENTS))
    np.testing.assert_array_equal(log.agents[2].reward, NOISE[:, 2])
    np.testing.assert_array_equal(log.agents[2].components[0].to_numbers(), ACTIONS[:, 2])


@pytest.mark.parametrize(
    ("template", "extra_column"),
    [
        ("{a}_{field}", "total_reward"),
        ("{a}_{field}", "a_total_reward"),
        ("{field}_{a}", "reward_mean"),
        ("{a}.{field}", "team.reward"),
        ("{a}.{field}", "env.temperature"),
    ],
)
def test_summary_and_environment_columns_are_not_agents(template, extra_column):
    log = read_log(make_wide_frame(template, **{extra_column: NOISE.sum(axis=1)}))
    assert log.names == tuple(AGENTS)
    assert all(len(agent.components) == 1 for agent in log.agents)


def test_single_reward_column_is_the_team_reward():
    table = make_wide_frame("{field}_{a}").filter(like="action").assign(reward=NOISE[:, 0])
    np.testing.assert_array_equal(read_log(table.assign(t=range(STEPS)))["d"].reward, NOISE[:, 0])
    with pytest.raises(InputError, match="--agent"):
        read_log(table)


def test_comment_rows_and_number_reprs_are_parsed(tmp_path):
    table = make_long_frame()
    printed = table.assign(
        action=[f"tensor([{action}], device='cuda:0')" for action in table.action],
        reward=[repr(reward) for reward in table.reward.to_numpy()],
    )
    (path := tmp_path / "log.csv").write_text("# a=1, b=2, c=3, d=4, e=5\n" + printed.to_csv())
    assert_same(read_log(path), read_log(table))


def test_column_oriented_json_is_rejected(tmp_path):
    make_long_frame()[:40].to_json(tmp_path / "log.json")
    with pytest.raises(InputError, match="single record"):
        read_log(tmp_path / "log.json")


@pytest.mark.parametrize(
    "option", [{"max_lag": 1.5}, {"alpha": "low"}, {"cumulative": "no"}, {"reward": ["reward"]}]
)
def test_options_of_the_wrong_type(option):
    with pytest.raises(InputError, match=f"{next(iter(option))} is"):
        influence.detect(make_long_frame(), **option)


@pytest.mark.parametrize("template", ["{a}_{field}", "{field}_{a}", "{a}.{field}"])
@pytest.mark.parametrize("explicit_config", [False, True])
def test_an_agent_without_a_reward_column_is_still_a_source(template, explicit_config):
    table = make_wide_frame(template, step=np.arange(STEPS)).drop(
        columns=template.format(a="a", field="reward")
    )
    table[template.format(a="b", field="reward")] += ACTIONS[:, 0]
    config = (
        [template.format(a=agent, field="action") for agent in AGENTS] if explicit_config else None
    )
    assert influence.detect(table, config=config, alpha=0.001).pairs() == {("a", "b")}


@pytest.mark.parametrize("column", ["joint_action", "last_action", "a_last_action", "my_a_action"])
def test_action_qualifier_is_not_an_agent(column):
    table = make_wide_frame("{a}_{field}", step=np.arange(STEPS), **{column: WEATHER[:, 0]})
    assert read_log(table).names == tuple(AGENTS)


def test_episodes_with_identical_choices_are_deduplicated():
    table = pd.concat([make_long_frame(rewards=NOISE + shift, episode=shift) for shift in range(5)])
    graph = influence.detect(table)
    assert graph.edges == influence.detect(make_long_frame(episode=0)).edges
    assert "2,400 of 3,000 steps are left out" in repr(graph)


def test_short_identical_episodes_with_a_shared_seed_are_kept():
    steps = np.arange(STEPS)[:, None]
    assert (
        len(read_log(make_long_frame(ACTIONS % 2, episode=steps // 2, seed=steps // 300))) == STEPS
    )


def test_deterministic_policy_is_undecided():
    observations = np.random.default_rng(1).normal(size=NOISE.shape)
    graph = influence.detect(make_long_frame((observations > 0) * 1, obs=observations))
    assert [entry.source for entry in graph.undecided if entry.target is None] == [*AGENTS]


def test_common_input_errors_name_their_remedy(tmp_path):
    with pytest.raises(InputError, match="Give a list like"):
        influence.detect(make_long_frame(), pairs=("a", "b"))
    with pytest.raises(InputError, match="read_log"):
        pictures.plot_response(make_long_frame(), influence.Edge("a", "action", "b"))
    make_long_frame().to_csv(tmp_path / "log.csv.zip")
    with pytest.raises(InputError, match="Unpack it"):
        read_log(tmp_path / "log.csv.zip")
