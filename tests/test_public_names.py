"""Every name that a released manual shows still resolves, with its keywords and docstring."""

import importlib
import inspect
import pkgutil
from annotationlib import Format

import pytest
import typer.main

import influence
import scenarios
from influence.detectors import DETECTORS
from influence.sources import OPTIONS
from influence_app.cli import app
from learners.bandits import get_hyperparameters
from learners.controller.factory import LEARNERS

# Each callable, with the parameters that the manual passes by name.
CALLABLES = {
    "influence:detect": "detector measure max_lag alpha pairs seed",
    "influence:read_log": "steps policies explore",
    "influence:Edge": "source component target",
    "influence:InfluenceGraph.pairs": "",
    "influence:InfluenceGraph.to_frame": "",
    "influence:InfluenceGraph.to_networkx": "",
    "influence:InfluenceGraph.save": "path",
    "influence:InfluenceGraph.plot": "ax",
    "influence:Log.rows": "",
    "influence:Log.to_frame": "",
    "influence:Monitor": "agents alpha max_lag window pairs",
    "influence:Monitor.update": "configurations rewards probabilities explored reactions",
    "influence:Monitor.extend": "log",
    "influence:Monitor.pairs": "",
    "influence:Monitor.graph": "",
    "influence:Monitor.join": "name components",
    "influence:Monitor.leave": "name",
    "influence:Monitor.watch": "watcher sources",
    "influence:Monitor.new_episode": "",
    "influence.detectors.calibrated:detect": "log search",
    "influence.detectors.paper:scores": "log source component target",
    "influence.detectors.paper:detect": "measure condition parts buckets window random_share "
    "decide factor threshold top notional",
    "influence.detectors.twin:detect": "measure twins outcome",
    "influence.measures:pearson": "buckets",
    "influence.measures:kendall": "buckets",
    "influence.measures:spearman": "buckets",
    "influence.measures:distance_correlation": "buckets",
    "influence.measures:mutual_information": "bins buckets",
    "influence.measures:knn_mutual_information": "k buckets",
    "influence.measures:mic": "alpha c buckets",
    "influence.measures:mic_e": "alpha c buckets",
    "influence.measures:bucketed": "measure x y buckets",
    "influence.measures.batch:Batch": "x y buckets needs",
    "influence.measures.batch:Batch.over_tables": "",
    "influence.pictures:save": "picture path",
    "influence.pictures:plot_network": "truth positions",
    "influence.pictures:plot_matrix": "graph ax",
    "influence.pictures:plot_why": "log edge",
    "influence.pictures:plot_response": "ax",
    "influence.pictures:plot_notional": "ax measure",
    "influence.intervals:mean_interval": "values",
    "influence.compiled:kernel": "",
    "influence.parallel:thread_map": "",
    "learners:Learner.choose": "state",
    "learners:Learner.update": "reward",
    "learners:Learner.greedy": "",
    "learners:Learner.probabilities": "",
    "learners:TableLearner.expand": "levels",
    "learners:TableLearner.merge": "levels",
    "learners:TileLearner": "",
    "learners:MultiAgentController": "action_spaces known_edges history_limit",
    "learners:MultiAgentController.select_actions": "observations action_masks",
    "learners:MultiAgentController.update": "rewards next_observations terminated truncated",
    "learners:train_parallel_env": "env steps encode_observation",
    "learners:train_mesa_model": "model steps config reward",
    "learners.bandits:make_bandit": "name arms",
    "learners.bandits:train_expert": "arms play",
    "learners.bandits:UCB1.choose": "state",
    "learners.bandits:UCB1.update": "reward",
    "learners.bandits:UCB1.observe": "signal",
    "learners.bandits:UCB1.teach": "arm reward state",
    "learners.bandits:UCB1.greedy": "state",
    "learners.inertia:convergence": "choices best start rounds",
    "learners.inertia:convergence_by_run": "choices best",
    "learners.inertia:inertia": "choices best returns rounds",
    "learners.inertia:weighted_convergence": "choices best phases",
    "learners.inertia:converged_at": "choices best arms rounds",
    "learners.inertia:regret": "rewards best_rewards",
    "scenarios:run": "",
    "scenarios:build": "",
    "scenarios:load": "directory",
    "scenarios:Run.save": "directory",
    "scenarios:Run.resume": "steps",
    "scenarios:Run.plot": "ax",
    "scenarios:Camera.step": "",
    "scenarios:Camera.advance": "",
    "scenarios:Camera.configure": "",
    "scenarios:ScenarioAgent": "",
    "scenarios:ScenarioModel": "name settings",
    "scenarios:ScenarioModel.run": "",
    "scenarios:ScenarioModel.advance_world": "",
    "scenarios:ScenarioModel.true_edges": "",
    "scenarios.web:WebModel.history": "",
    "scenarios.catalogue:Scenario": "description build settings",
    "scenarios.settings:read_settings": "",
    "scenarios.space:Axis": "name levels",
    "scenarios.space:Space": "axes",
    "scenarios.pictures:plot_curves": "runs",
    "scenarios.pictures:plot_progress": "run",
    "scenarios.pictures:plot_scene": "run truth",
    "influence_app.sweeps:sweep": "",
    "influence_app.comparison:compare_scenario": "scenario measures sizes runs seed",
    "influence_app.comparison:compare_log": "measures max_lag",
}
ATTRIBUTES = {
    "influence:InputError": "",
    "influence:Edge": "source component target lag strength p_value coupled",
    "influence:InfluenceGraph": "edges undecided columns",
    "influence:AgentLog": "watches",
    "influence:Log": "__len__",
    "influence:measures": "MEASURES",
    "learners:bandits": "UCB1 EXP4 EXP3 Random EpsilonGreedy ExploreThenCommit UCBTuned "
    "DiscountedUCB SlidingWindowUCB LinUCB Thompson GaussianThompson RestartUCB Recall BlindRecall "
    "AuthorsUCBTuned AuthorsDiscountedUCB",
    "learners.inertia:Inertia": "first again inertia",
    "scenarios:Interrupted": "",
    "scenarios:Run": "scores summary graph log curve expansions events true_edges",
    "scenarios:Camera": "reward learner",
    "scenarios.settings:Settings": "",
    "scenarios:ScenarioModel": "optimum expected_reward reward_range positions change_steps "
    "arrival change_world world_arrays inputs source results can_compile run_compiled",
}
BANDIT_OPTIONS = {
    "random": "",
    "epsilon-greedy": "epsilon",
    "explore-then-commit": "pulls",
    "ucb1": "scale",
    "ucb-tuned": "",
    "discounted-ucb": "gamma xi",
    "sliding-window-ucb": "window xi",
    "exp3": "eta",
    "exp4": "experts eta expert_eta",
    "linucb": "signals alpha ridge",
    "thompson": "",
    "gaussian-thompson": "noise gamma",
    "restart-ucb": "threshold noise",
    "recall": "tolerance threshold bonus noise memory contexts epsilon",
    "blind-recall": "tolerance threshold bonus noise memory contexts epsilon",
    "authors-ucb-tuned": "",
    "authors-discounted-ucb": "gamma",
}
READ_OPTIONS = (
    "step agent episode reward config state outcome probabilities ignore cumulative ordered "
    "nominal circular encoding decimal sheet"
)
FLAGS = {
    "list": "json",
    "run": "steps out learner detector measure seed cameras set json",
    "detect": "out report set alpha detector measure max-lag seed json "
    f"no-cumulative {READ_OPTIONS}",
    "compare": "measure detector learner steps runs alpha all set report json max-lag seed reward",
    "report": "out gif json",
    "sweep": "out jobs scheduler json",
    "reproduce": "out quick seed json",
}
COMMON_SETTINGS = (
    "seed steps learner learners learner_options epsilon last_epsilon decay detector measure "
    "detector_options max_lag window final_window max_states budget order send "
    "alpha alpha_down gamma"
)
CAMERA_SETTINGS = "goal configurations actions changes"
WEB_SETTINGS = (
    "policy pattern loads jitter rates gaps servers dimmers utility_range cleaning cold_reward "
    "contexts warm_up_rate"
)
SETTINGS = {
    **dict.fromkeys(("box", "saw"), "bystanders"),
    **dict.fromkeys(("scn1", "scn2", "scn3"), CAMERA_SETTINGS),
    "city": f"cameras spacing change layout {CAMERA_SETTINGS}",
    "web": WEB_SETTINGS,
    "web-cluster": f"nodes groups latency {WEB_SETTINGS}",
}
BENCHMARKS = (
    "camera_speed city_scale combinations detection detection_speed inertia interfaces learning "
    "measures monitor notional reading sweeps twins web_cluster web_speed worlds"
)


@pytest.mark.parametrize("name", CALLABLES)
def test_callable_has_its_keywords_and_documents_its_parameters(name):
    target = pkgutil.resolve_name(name)
    parameters = inspect.signature(target, annotation_format=Format.FORWARDREF).parameters
    assert set(CALLABLES[name].split()) <= parameters.keys()
    if parameters.keys() - {"self"}:
        assert {"Args:", "Attributes:"} & set(inspect.getdoc(target).split())


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_object_has_its_attributes(name):
    importlib.import_module("influence.measures")
    target = pkgutil.resolve_name(name)
    assert set(ATTRIBUTES[name].split()) <= {
        *dir(target),
        *getattr(target, "__dataclass_fields__", ()),
    }


@pytest.mark.parametrize("name", BANDIT_OPTIONS)
def test_bandit_has_its_options(name):
    assert set(BANDIT_OPTIONS[name].split()) <= get_hyperparameters(name).keys()


@pytest.mark.parametrize("name", FLAGS)
def test_command_has_its_flags(name):
    parameters = typer.main.get_command(app).commands[name].params
    flags = {flag for parameter in parameters for flag in parameter.opts + parameter.secondary_opts}
    assert {f"--{flag}" for flag in FLAGS[name].split()} <= flags


@pytest.mark.parametrize("name", SETTINGS)
def test_scenario_has_its_settings(name):
    keys = f"{COMMON_SETTINGS} {SETTINGS[name]}".split()
    assert set(keys) <= scenarios.SCENARIOS[name].settings.model_fields.keys()


def test_registries_have_their_names():
    assert set(READ_OPTIONS.split()) <= set(OPTIONS)
    assert {"calibrated", "twin", "paper", "monitor"} <= set(DETECTORS)
    assert {"static", "independent", "apriori", "dynamic", "hysteretic", "coordinated"} <= {
        *LEARNERS
    }


def test_model_and_results_have_their_attributes():
    run = scenarios.run("scn1", learner="random", steps=30)
    camera = run.model.named["cam1"]
    assert camera.model is run.model
    assert camera.configuration == {"pan": camera.pan, "tilt": camera.tilt, "zoom": camera.zoom}
    assert {"configuration", "reward"} <= set(run.model.seats.dtype.names)
    assert [*run.curve] == ["step", "optimum", "greedy", "collected"]
    columns = "source component target lag strength p_value coupled"
    assert [*influence.InfluenceGraph(()).to_frame()][:7] == columns.split()
    keys = (
        "edges undecided true_edges found_pairs missed_pairs false_pairs expansions score "
        "steps_to_95 regret values_sent cut_short optimum_kind"
    )
    assert set(keys.split()) <= run.summary.keys()


def test_benchmarks_keep_their_module_names(request):
    modules = pkgutil.iter_modules([request.config.rootpath / "benchmarks"])
    assert set(BENCHMARKS.split()) <= {module.name for module in modules}
