import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from PIL import Image

import scenarios
from influence import InputError
from influence.intervals import mean_interval
from influence.pictures import style
from scenarios.pictures import plot_curves, plot_scene, views
from tests.pictures.samples import SPECIAL_NAMES, extract_texts, get_camera_run, get_cluster_run


def test_view_polygons_contain_the_visible_cells():
    model = scenarios.build("scn3", learner="random", steps=1)
    scene, layout = model.scene, model.layout
    visible_ranges, mismatch_count, seen_count = views.compute_visible_ranges(scene), 0, 0
    for configuration, (pan, tilt, zoom) in enumerate(model.rules.candidates.reshape(-1, 3)):
        footprint, rotation = (
            views.compute_footprint(scene.optics, tilt, zoom),
            views.compute_rotation(scene.optics, pan),
        )
        for camera, mount in enumerate(scene.cameras):
            outline = Polygon(
                np.add(
                    views.compute_view_polygon(footprint, rotation, visible_ranges[camera]),
                    (mount.x, mount.y),
                )
            )
            seen = set(layout.get_visibility(model.masks[[configuration]], camera)[0])
            mismatch_count += len(
                seen ^ set(np.flatnonzero(outline.contains_points(layout.cell_positions)))
            )
            seen_count += len(seen)
    assert mismatch_count < 0.02 * seen_count  # rays are a degree apart


def test_plot_labels_active_cameras_and_marks_all_events():
    labels = extract_texts(get_camera_run().plot())
    assert {*SPECIAL_NAMES[1:5], "late", "expand (1)", "merge (1)", "scene change"} <= set(labels)
    assert SPECIAL_NAMES[5] not in labels


@pytest.mark.parametrize(
    ("name", "settings", "expected_text"),
    [
        ("box", {"steps": 1}, "robot1"),
        ("saw", {"bystanders": 3}, "found (2)"),
        ("scn1", {"configurations": "continuous", "learner": "random", "steps": 50}, "east (m)"),
        ("web", {}, "context B"),
    ],
)
def test_every_scenario_can_be_plotted(name, settings, expected_text):
    assert expected_text in extract_texts(scenarios.run(name, **settings).plot())


def test_picture_kind_selects_the_renderer():
    run = scenarios.run("scn1", learner="random", steps=20)
    assert "east (m)" in extract_texts(run.plot())
    run.model.picture_kind = None
    assert {"cam1", "east (m)"} & set(extract_texts(run.plot())) == {"cam1"}


def test_plot_takes_axes():
    ax = style.create_figure().add_subplot()
    assert get_cluster_run().plot(ax) is ax
    assert "node4" in extract_texts(ax)


@pytest.mark.parametrize("name", ["scn1", "web"])
def test_run_without_steps_can_be_plotted(name):
    assert "Learning curve" in extract_texts(scenarios.Run(scenarios.build(name)).plot())


def test_curves_show_the_mean_and_its_interval():
    runs = [scenarios.run("box", learner="independent", steps=40, seed=seed) for seed in range(5)]
    ax = plot_curves({"runs": runs, "frames": [runs[0].curve]}, column="collected")
    mean, low, high = mean_interval([run.curve["collected"][20] / 2 for run in runs])
    band = ax.collections[0].get_paths()[0].vertices
    assert low < high
    assert ax.lines[0].get_ydata()[20] == mean
    assert set(band[band[:, 0] == 21, 1]) == {low, high}
    assert "independent (5 runs)" in extract_texts(plot_curves(runs))


@pytest.mark.parametrize("plot", [plot_curves, plot_scene, lambda _: plot_curves([])])
def test_unsupported_runs_raise(plot):
    with pytest.raises(InputError):
        plot(get_cluster_run())


def test_saved_run_has_a_picture_and_loads_without_it(tmp_path):
    directory = scenarios.run("box").save(tmp_path / "run")
    with Image.open(directory / "run.png") as picture:
        assert picture.width > 1000
    (directory / "run.png").unlink()
    assert scenarios.load(directory).steps == 1000
