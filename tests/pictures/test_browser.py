"""Reports in a real browser."""

import shutil

import pytest

import influence
from benchmarks.explorer import make_large_graph
from influence.explorer.graphs import build_graph_page
from influence.pictures import style
from influence_app.reports.files import write_page
from influence_app.reports.runs import build_run_page
from tests.pictures.samples import (
    SPECIAL_NAMES,
    get_camera_run,
    get_cluster_run,
    get_plant_graph,
    make_saw_table,
)

sync_api = pytest.importorskip("playwright.sync_api", reason="needs playwright, of the dev extra")
expect = sync_api.expect

COUNT_PIXELS_SCRIPT = """(canvas, colour) => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  const expected = [1, 3, 5].map((index) => parseInt(colour.slice(index, index + 2), 16));
  let count = 0;
  for (let index = 0; index < data.length; index += 4) {
    count += expected.every((value, channel) => data[index + channel] === value);
  }
  return count;
}"""
VIEWPORT_SCRIPT = """({ network: { plot, scale } }) =>
  ({ left: plot.x_range.start, top: plot.y_range.end, scale })"""
MIN_FONT_SIZE_SCRIPT = """() => Math.min(...[...document.querySelectorAll("body *")]
  .map((element) => parseFloat(getComputedStyle(element).fontSize)))"""


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(browser):
    """A tab of a laptop's size, which must log no error and make no network request."""
    tab, errors = browser.new_page(viewport={"width": 1366, "height": 650}), []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on(
        "console",
        lambda message: message.type in ("error", "warning") and errors.append(message.text),
    )
    tab.on("request", lambda request: request.url.startswith("http") and errors.append(request.url))
    yield tab
    tab.close()
    assert not errors


@pytest.fixture
def open_page(tab, tmp_path):
    def open_page(page):
        tab.goto(write_page(tmp_path / "report.html", page).as_uri())
        tab.wait_for_selector("body[data-ready]")

    return open_page


def seek_to_step(tab, step):
    tab.locator("#replay-slider").fill(str(tab.evaluate("(s) => animation.steps.indexOf(s)", step)))


def search_agent(tab, name):
    tab.get_by_label("Find an agent").fill(name)
    tab.keyboard.press("Enter")


def get_viewport(tab):
    return tab.locator("[data-component=explorer]").evaluate(VIEWPORT_SCRIPT)


def test_camera_replay(tab, open_page):
    def count_pixels(colour):
        return tab.locator("#replay-canvas").evaluate(COUNT_PIXELS_SCRIPT, colour)

    open_page(build_run_page(get_camera_run()))
    assert tab.title() == "Run of </title><i>$a$"
    assert count_pixels(style.GREEN) == 0
    seek_to_step(tab, 100)
    assert count_pixels(style.GREEN) > 20
    expected_event = f"100: adopted {SPECIAL_NAMES[1]}'s pan → {SPECIAL_NAMES[0]}"
    assert tab.inner_text("#replay-events") == expected_event
    seek_to_step(tab, 107)
    assert count_pixels(style.BLUE) > 20
    seek_to_step(tab, 307)
    assert count_pixels(style.BLUE) == 0
    assert tab.locator("main img, main i, td b, li b").count() == 0
    assert tab.locator("[data-component=replay]").bounding_box()["height"] <= 650

    timeline = tab.locator("#replay-timeline .plot")
    timeline.click(position={"x": timeline.bounding_box()["width"] - 26, "y": 50})
    expect(tab.locator("#replay-caption")).to_contain_text("step 3,9")
    seek_to_step(tab, 1000)
    tab.click("#replay-play")
    expect(tab.locator("#replay-caption")).not_to_have_text("step 1,000")
    tab.click("#replay-play")
    assert tab.inner_text("#replay-play") == "Play"


def test_node_replay_and_narrow_layout(tab, open_page):
    tab.set_viewport_size({"width": 390, "height": 800})
    open_page(build_run_page(get_cluster_run()))
    pictures = set()
    for step, context in ((20, "A"), (60, "B")):
        seek_to_step(tab, step)
        assert tab.inner_text("#replay-caption") == f"step {step}, context {context}"
        pictures.add(tab.locator("#replay-canvas").evaluate("(canvas) => canvas.toDataURL()"))
    assert len(pictures) == 2
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    assert tab.evaluate(MIN_FONT_SIZE_SCRIPT) >= 11
    wide_tables = tab.locator(".table", has_text="component")
    expect(wide_tables.locator(".scroll-cue").last).to_be_visible()


def test_selection_shows_edges_charts_bounds_and_reasons(tab, open_page):
    graph = get_plant_graph()
    open_page(build_graph_page(graph, "Plant"))
    search_agent(tab, "middle")
    details = tab.locator(".agent-details")
    incoming, outgoing = details.locator(".edge").all()
    assert "first's valve → middle" in incoming.inner_text()
    assert "raises" in incoming.inner_text()
    assert "lag 1" in incoming.inner_text()
    assert "lowers" in outgoing.inner_text()
    assert "idle → all, untestable" in details.inner_text()
    assert "too little data" in details.inner_text()

    incoming.scroll_into_view_if_needed()
    expect(incoming.locator(".plot canvas").first).to_be_attached()
    incoming.get_by_text("Values").click()
    expect(incoming.locator("tbody tr")).to_have_count(3)
    effects = graph.get_effects().query("target == 'middle'")["effect"]
    shown = [*map(float, incoming.locator("td:nth-child(3)").all_inner_texts())]
    assert shown == pytest.approx(effects.tolist(), rel=0.01)


def test_network_filters_zooms_and_selects(tab, open_page):
    graph = make_large_graph(40)
    open_page(build_graph_page(graph, "Large"))
    tab.select_option("[name=component]", "speed")
    tab.select_option("[name=lag]", "1")
    expected_count = sum((edge.component, edge.lag) == ("speed", 1) for edge in graph.edges)
    expect(tab.locator(".edge-count")).to_contain_text(f"filters hide {120 - expected_count}.")
    tab.locator("[name=strength]").press("End")
    assert int(tab.inner_text(".edge-count").split()[0]) <= 1

    network, before = tab.locator(".network"), get_viewport(tab)
    x, y = tab.locator("[data-component=explorer]").evaluate("(e) => e.network.data.positions[7]")
    pixels = {
        "x": (x - before["left"]) * before["scale"],
        "y": (before["top"] - y) * before["scale"],
    }
    network.click(position=pixels)
    expect(tab.locator(".agent-details h3")).to_have_text("agent7")
    network.press("ArrowRight")
    assert get_viewport(tab)["left"] > before["left"]
    network.press("+")
    assert get_viewport(tab)["scale"] == pytest.approx(1.5 * before["scale"])

    table = tab.locator(".table", has_text="Detected edges")
    table.get_by_role("button", name="strength").press("Enter")
    weakest = min(graph.edges, key=lambda edge: edge.strength)
    assert table.locator("td").first.inner_text() == weakest.source
    table.get_by_role("searchbox").fill("speed")
    speed_count = sum(edge.component == "speed" for edge in graph.edges)
    assert table.locator(".row-count").inner_text().startswith(f"{speed_count} of 120 rows")


def test_notebook_display_is_the_explorer_and_names_stay_text(tab, tmp_path):
    graph = influence.detect(make_saw_table(SPECIAL_NAMES))
    path = tmp_path / "notebook.html"
    path.write_text(f'<!doctype html><meta charset="utf-8">{graph._repr_html_()}', encoding="utf-8")
    tab.goto(path.as_uri())
    frame = tab.frame_locator("iframe")
    frame.locator("body[data-ready]").wait_for()
    cells = frame.locator(".table", has_text="Detected edges").locator("td")
    assert cells.all_inner_texts()[:3] == [SPECIAL_NAMES[0], "move", SPECIAL_NAMES[1]]
    assert frame.locator("main img, main script, td b").count() == 0
    assert tab.locator("img, script").count() == 0
