// Draws the charts that charts.py describes. Titles and legends are HTML, so that they wrap.

const SERIES_COLOURS = ["blue", "orange", "green", "vermillion", "purple", "sky", "grey"].map((name) => COLOURS[name]);
const SERIES_MARKERS = [["square", "■"], ["triangle", "▲"], ["diamond", "◆"], ["inverted_triangle", "▼"], ["plus", "✚"], ["star", "★"], ["x", "✕"]];
const SERIES_DASHES = [["solid", "━━"], ["dashed", "╍╍"], ["dotted", "┅┅"]];
const MAX_TICK_LENGTH = 14;

const toNumbers = (values) => values.map((value) => value ?? NaN);

function createPlot(options) {
  const defaults = { sizing_mode: "stretch_both", tools: [], toolbar_location: null, outline_line_color: null, context_menu: null };
  return Bokeh.Plotting.figure({ ...defaults, ...options });
}

function getSeriesStyles(allSeries) {
  let count = 0;
  return allSeries.map((series) => {
    if (series.emphasised) return { colour: COLOURS.ink, marker: "circle", symbol: series.style === "line" ? "▬▬" : "●", dash: "solid", width: 3 };
    const index = count++;
    const [marker, symbol] = SERIES_MARKERS[index % SERIES_MARKERS.length];
    const isLine = series.style === "line";
    const [dash, lineSymbol] = SERIES_DASHES[(isLine ? index : Math.floor(index / SERIES_COLOURS.length)) % SERIES_DASHES.length];
    return { colour: SERIES_COLOURS[index % SERIES_COLOURS.length], marker, symbol: isLine ? lineSymbol : symbol, dash, width: 1.8 };
  });
}

function drawSeries(plot, series, { colour, marker, dash, width }) {
  const [x, y] = [series.x, toNumbers(series.y)];
  const renderers = [];
  if (series.low && series.style === "markers") {
    renderers.push(plot.segment({ x0: x, x1: x, y0: toNumbers(series.low), y1: toNumbers(series.high), line_color: colour, line_width: 2 }));
  } else if (series.low) {
    const [y1, y2] = [series.low, series.high].map((bounds) => bounds.map((bound, index) => bound ?? y[index]));
    renderers.push(plot.varea({ x, y1, y2, fill_color: colour, fill_alpha: 0.1 }));
  }
  if (series.style !== "markers") renderers.push(plot.line({ x, y, line_color: colour, line_width: width, line_dash: dash }));
  if (series.style !== "line") renderers.push(plot.scatter({ x, y, marker, color: colour, size: x.length > 50 ? 4 : 8 }));
  return renderers;
}

function computeRange(values, scale, padding) {
  const [transform, invert] = scale === "log" ? [Math.log, Math.exp] : [Number, Number];
  const finite = values.filter((value) => value !== null).map((value) => transform(value)).filter(Number.isFinite);
  const [low, high] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [0, 1];
  const margin = padding * (high - low) || 0.5;
  return [invert(low - margin), invert(high + margin)];
}

function formatAxes(plot, chart, width) {
  const [[xAxis], [yAxis]] = [plot.below, plot.left];
  for (const axis of [xAxis, yAxis]) {
    axis.setv({ major_label_text_font: FONT, major_label_text_font_size: `${LABEL_PIXELS}px`, minor_tick_line_color: null });
    axis.setv({ axis_line_color: COLOURS.grey, major_tick_line_color: COLOURS.grey, major_tick_in: 0 });
    axis.ticker.desired_num_ticks = 4;
  }
  plot.xgrid.grid_line_color = null;
  xAxis.formatter = new Bokeh.NumeralTickFormatter({ format: "0,0.[00]" });
  if (chart.y_percent) yAxis.formatter = new Bokeh.NumeralTickFormatter({ format: "0%" });
  if (chart.y_scale === "log") {
    const { start, end } = plot.y_range;
    const powers = Array.from({ length: Math.log10(end / start) + 2 }, (_, index) => Math.floor(Math.log10(start)) + index);
    const ticks = powers.flatMap((power) => (end / start > 100 ? [1] : [1, 2, 5]).map((digit) => Number(`${digit}e${power}`)));
    yAxis.setv({ ticker: new Bokeh.FixedTicker({ ticks }), formatter: new Bokeh.PrintfTickFormatter({ format: "%g" }) });
  }
  if (!chart.x_ticks?.length) return;
  const labels = chart.x_ticks.map(([x, label]) => [x, truncateText(label, MAX_TICK_LENGTH)]);
  xAxis.ticker = new Bokeh.FixedTicker({ ticks: labels.map(([x]) => x) });
  // PlainText, because Bokeh would parse a string between dollar signs as TeX.
  xAxis.major_label_overrides = new Map(labels.map(([x, text]) => [x, new Bokeh.PlainText({ text })]));
  const longestLength = Math.max(...labels.map(([, text]) => text.length));
  if (7 * (longestLength + 1) * labels.length > width - 50) xAxis.major_label_orientation = Math.PI / 4;
}

function createValueTable(chart) {
  const formatY = (value) => (chart.y_percent && value !== null ? `${formatValue(100 * value)}%` : value);
  const ticks = new Map(chart.x_ticks);
  const hasIntervals = chart.series.some((series) => series.low);
  const rows = chart.series.flatMap((series) =>
    series.x.map((x, index) => {
      const values = [series.y, ...(hasIntervals ? [series.low, series.high] : [])].map((column) => formatY(column?.[index] ?? null));
      return [series.label, series.levels?.[index] ?? ticks.get(x) ?? x, ...values];
    }),
  );
  return createTable({ title: "", header: ["series", chart.x_label, chart.y_label, ...(hasIntervals ? ["95% low", "95% high"] : [])], rows });
}

// Returns the <figure>, and `draw`, which fills it once it is in the document.
function createChart(chart) {
  const styles = getSeriesStyles(chart.series);
  const markers = (chart.x_markers ?? []).filter(([, values]) => values.length);
  const description = `${chart.title || "Chart"}: ${chart.y_label}, by ${chart.x_label}. The table “Values” follows.`;
  const area = createElement("div", { className: "plot", role: "img", ariaLabel: description });
  const checkboxes = chart.series.map(() => createElement("input", { type: "checkbox", checked: true }));
  const legend = createElement("div", { className: "legend" });
  chart.series.forEach(({ label }, index) => {
    const entry = createLegendEntry(styles[index].symbol, styles[index].colour, label);
    if (chart.series.length > 1) legend.append(createElement("label", {}, checkboxes[index], entry));
  });
  legend.append(...markers.map(([label], index) => createLegendEntry(index ? "╎" : "┊", COLOURS.grey, label)));
  const values = createElement("details", {}, createElement("summary", {}, "Values"));
  values.addEventListener("toggle", () => values.append(createValueTable(chart)), { once: true });
  const [yLabel, xLabel] = [`↑ ${chart.y_label}`, chart.x_label].map((text) => createElement("div", { className: "axis-label" }, text));
  const element = createElement("figure", {}, createElement("figcaption", {}, chart.title), yLabel, area, xLabel, legend, values);

  async function draw(addLayers = () => {}) {
    // The wide intervals of a few runs must not set the scale of a line chart.
    const getYValues = ({ y, low, high, style }) => (style === "markers" ? [y, low ?? [], high ?? []].flat() : y);
    const plot = createPlot({
      x_axis_type: chart.x_scale,
      y_axis_type: chart.y_scale,
      x_range: chart.x_range ?? computeRange(chart.series.flatMap(({ x }) => x), chart.x_scale, 0.04),
      y_range: computeRange([...chart.series.flatMap(getYValues), ...chart.y_includes], chart.y_scale, 0.08),
      min_border_right: 22,
    });
    formatAxes(plot, chart, area.clientWidth);
    if (chart.y_includes.includes(0)) plot.hspan([0], { line_color: COLOURS.grey });
    markers.forEach(([, x], index) => plot.vspan(x, { line_color: COLOURS.grey, line_dash: index ? "dashed" : "dotted" }));
    chart.series.forEach((series, index) => {
      const renderers = drawSeries(plot, series, styles[index]);
      checkboxes[index].onchange = ({ target }) => renderers.forEach((renderer) => (renderer.visible = target.checked));
    });
    addLayers(plot);
    return { plot, view: await Bokeh.Plotting.show(plot, area) };
  }

  return { element, draw };
}

COMPONENTS.charts = (element, descriptions) => {
  const charts = descriptions.map(createChart);
  element.append(...charts.map((chart) => chart.element));
  return Promise.all(charts.map((chart) => chart.draw()));
};
