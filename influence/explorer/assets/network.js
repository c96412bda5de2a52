// The network picture: one curved arrow per (source, target) pair, on top of the groups' outlines.

const CURVATURE = 0.13; // as in pictures/arrows.py
const HEAD_POSITION = 0.72; // as a fraction of the arrow, so that zooming does not move it
const [MIN_LABELS, MAX_LABELS] = [12, 80];
const MAX_NAME_LENGTH = 20;
const MAX_SIGNS = 150;
const [MIN_HEADED_LENGTH, MIN_SIGNED_LENGTH] = [18, 80]; // pixels
const CLICK_RADIUS = 22; // pixels
const MIN_VIEW_SIZE = 2.2; // in median edge lengths
const EDGE_STYLES = {
  positive: { label: "raises", colour: COLOURS.blue, dash: [], sign: "+", symbol: "━▶ +" },
  negative: { label: "lowers", colour: COLOURS.vermillion, dash: [7, 4], sign: "−", symbol: "╍▶ −" },
  other: { label: "no single direction", colour: "#555555", dash: [], hollow: true, sign: "", symbol: "━▷" },
  earlier: { label: "detected only in an earlier round", colour: COLOURS.green, dash: [9, 3, 2, 3], hollow: true, sign: "", symbol: "━·▷" },
  given: { label: "given to a learner, not detected", colour: COLOURS.orange, dash: [4, 4], hollow: true, sign: "", symbol: "╌▷" },
  missed: { label: "true, but missed", colour: COLOURS.purple, dash: [2, 3], hollow: true, sign: "?", symbol: "┈▷ ?" },
};
const STATUS_PRIORITY = ["detected", "earlier", "given", "missed"];

function getEdgeStyle({ status, direction }) {
  return EDGE_STYLES[status === "detected" ? direction : status] ?? EDGE_STYLES.other;
}

// Merges the edges of each pair. A pair has a sign only if its detected edges all agree.
function buildArrows(edges) {
  return [...Map.groupBy(edges, ({ source, target }) => `${source} ${target}`).values()].map((pairEdges) => {
    const status = STATUS_PRIORITY.find((name) => pairEdges.some((edge) => edge.status === name));
    const styles = new Set(pairEdges.filter((edge) => edge.status === status).map(getEdgeStyle));
    const strength = Math.max(...pairEdges.map((edge) => edge.strength ?? 0));
    const { source, target } = pairEdges[0];
    return { source, target, strength, style: styles.size > 1 ? EDGE_STYLES.other : [...styles][0] };
  });
}

function toColumns(records, names) {
  return Object.fromEntries(names.map((name) => [name, records.map((record) => record[name])]));
}

class NetworkView {
  constructor(element, data, selectAgent) {
    Object.assign(this, { element, data, selectAgent, labelTexts: data.names.map((name) => truncateText(name, MAX_NAME_LENGTH)) });
    this.maxStrength = data.edges.reduce((maximum, edge) => Math.max(maximum, edge.strength ?? 0), 0) || 1;
    const [pan, zoom] = [new Bokeh.PanTool(), new Bokeh.WheelZoomTool({ modifiers: { ctrl: true } })];
    const axes = { x_axis_type: null, y_axis_type: null, x_range: [0, 1], y_range: [0, 1] };
    this.plot = createPlot({ ...axes, tools: [pan, zoom], min_border: 0, lod_threshold: null });
    this.plot.toolbar.setv({ active_drag: pan, active_scroll: zoom });
    this.addLayers();
    this.plot.on_event("tap", ({ x, y }) => this.selectNearest(x, y));
    this.plot.on_event("rangesupdate", () => this.requestRedraw());
  }

  addLayer(method, columnNames, options) {
    const source = new Bokeh.ColumnDataSource({ data: toColumns([], columnNames) });
    const fields = Object.fromEntries(columnNames.map((field) => [field, { field }]));
    this.plot[method]({ ...fields, ...options, source });
    return (records) => (source.data = toColumns(records, columnNames));
  }

  addLayers() {
    const text = { text_font: FONT, text_align: "center", text_baseline: "middle", background_fill_color: "white", background_fill_alpha: 0.75 };
    const setOutlines = this.addLayer("patches", ["xs", "ys", "fill_color"], { fill_alpha: 0.11, line_color: null });
    setOutlines((this.data.groups.length > 1 ? this.data.groups : []).map(({ outline }, index) => ({
      xs: outline.map(([x]) => x), ys: outline.map(([, y]) => y), fill_color: SERIES_COLOURS[index % SERIES_COLOURS.length],
    })));
    const shaftColumns = ["x0", "y0", "x1", "y1", "cx", "cy", "line_width", "line_alpha"];
    this.shaftSetters = new Map(Object.values(EDGE_STYLES).map((style) => [
      style, this.addLayer("quadratic", shaftColumns, { line_color: style.colour, line_dash: { value: style.dash } }),
    ]));
    this.setHeads = this.addLayer("scatter", ["x", "y", "angle", "size", "line_color", "fill_color"], { marker: "triangle" });
    this.setSigns = this.addLayer("text", ["x", "y", "text", "text_color"], { ...text, text_font_size: "15px", text_font_style: "bold" });
    this.setNodes = this.addLayer("scatter", ["x", "y", "size", "fill_color"], { line_color: "white" });
    this.setLabels = this.addLayer("text", ["x", "y", "text", "y_offset"], { ...text, text_font_size: `${LABEL_PIXELS}px`, text_color: COLOURS.ink });
  }

  async start() {
    await Bokeh.Plotting.show(this.plot, this.element);
    new ResizeObserver(() => this.fitAgents(this.fittedAgents)).observe(this.element);
  }

  get scale() {
    return this.element.clientWidth / (this.plot.x_range.end - this.plot.x_range.start);
  }

  // Sets the centre, and the pixels per unit on both axes.
  setViewport(x, y, scale) {
    const [halfWidth, halfHeight] = [this.element.clientWidth / scale / 2, this.element.clientHeight / scale / 2];
    this.plot.x_range.setv({ start: x - halfWidth, end: x + halfWidth });
    this.plot.y_range.setv({ start: y - halfHeight, end: y + halfHeight });
    this.requestRedraw();
  }

  // Pans by fractions of the view, and zooms by `factor`.
  moveViewport(right, up, factor) {
    const shiftCentre = ({ start, end }, fraction) => (start + end) / 2 + fraction * (end - start);
    this.setViewport(shiftCentre(this.plot.x_range, right), shiftCentre(this.plot.y_range, up), this.scale * factor);
  }

  // Shows `agents`, or all agents if it is undefined.
  fitAgents(agents) {
    this.fittedAgents = agents;
    const points = agents?.map((agent) => this.data.positions[agent]) ?? this.data.positions;
    if (!points.length || !this.element.clientWidth) return;
    const [[west, east], [south, north]] = [0, 1].map((axis) => computeRange(points.map((point) => point[axis]), "linear", 1e-9));
    const getScale = (pixels, size) => Math.min((pixels - 90) / size, pixels / Math.max(MIN_VIEW_SIZE, size + 0.6));
    const scale = Math.min(getScale(this.element.clientWidth, east - west), getScale(this.element.clientHeight, north - south));
    this.setViewport((west + east) / 2, (south + north) / 2, scale);
  }

  selectNearest(x, y) {
    const distances = this.data.positions.map((position) => Math.hypot(position[0] - x, position[1] - y));
    const nearest = distances.reduce((best, distance, index) => (distance < distances[best] ? index : best), 0);
    this.selectAgent(distances[nearest] * this.scale <= CLICK_RADIUS ? nearest : null);
  }

  // Draws only what is in view, in as much detail as the zoom allows.
  redraw() {
    const { clientWidth: width, clientHeight: height } = this.element;
    const [scale, left, top] = [this.scale, this.plot.x_range.start, this.plot.y_range.end];
    const points = this.data.positions.map(([x, y]) => [(x - left) * scale, (top - y) * scale]);
    // A bit for each side beyond which a point lies. The margin covers what a drag reveals first.
    const sides = points.map(([x, y]) => (x < -width) | ((x > 2 * width) << 1) | ((y < -height) << 2) | ((y > 2 * height) << 3));
    const arrows = this.arrows.filter(({ source, target }) => !(sides[source] & sides[target]));
    const thickness = clampValue(scale / 110, 0.35, 1);
    const shapes = arrows.map((arrow) => this.computeShape(arrow, this.selected !== null && arrow.isActive ? Math.max(thickness, 0.7) : thickness));
    for (const [style, setShafts] of this.shaftSetters) setShafts(shapes.filter((shape) => shape.style === style).map(({ shaft }) => shaft));
    const listLongerThan = (pixels) => shapes.filter(({ isActive, length }) => isActive && length * scale > pixels);
    this.setHeads(listLongerThan(MIN_HEADED_LENGTH).map(({ head }) => head));
    this.setSigns(listLongerThan(MIN_SIGNED_LENGTH).map(({ sign }) => sign).filter(({ text }) => text).slice(0, MAX_SIGNS));
    const size = clampValue(scale / 6, 4, 16);
    const getColour = (agent) => (agent === this.selected ? COLOURS.orange : this.degrees[agent] ? COLOURS.ink : "#aaaaaa");
    const nodes = this.data.positions.map(([x, y], agent) => ({ x, y, size: size + 8 * (agent === this.selected), fill_color: getColour(agent) }));
    this.setNodes(nodes.filter((_, agent) => !sides[agent]));
    this.drawLabels(points, size / 2 + 9, this.selected === null ? Math.min(MAX_LABELS, scale ** 2 / 60) : MAX_LABELS);
  }

  // Labels the agents in `labelOrder` for which there is space.
  drawLabels(points, offset, maxCount) {
    const placeLabel = createLabelPlacer(this.element.clientWidth, this.element.clientHeight);
    const labels = [];
    for (const agent of this.labelOrder) {
      const [[x, y], text] = [this.data.positions[agent], this.labelTexts[agent]];
      const yOffset = [offset, -offset].find((shift) => placeLabel(text, points[agent][0], points[agent][1] + shift));
      if (yOffset && labels.push({ x, y, text, y_offset: yOffset }) >= Math.max(MIN_LABELS, maxCount)) break;
    }
    this.setLabels(labels);
  }

  computeShape({ source, target, strength, style, isActive }, thickness) {
    const [[x0, y0], [x1, y1]] = [this.data.positions[source], this.data.positions[target]];
    const [dx, dy] = [x1 - x0, y1 - y0];
    const getPoint = (t) => {
      const bend = 2 * CURVATURE * t * (1 - t);
      return { x: x0 + t * dx - bend * dy, y: y0 + t * dy + bend * dx };
    };
    const slope = 2 * CURVATURE * (1 - 2 * HEAD_POSITION);
    const angle = Math.atan2(dy + slope * dx, dx - slope * dy) - Math.PI / 2;
    const width = thickness * (1 + 2.5 * Math.sqrt(strength / this.maxStrength));
    const shaft = { x0, y0, x1, y1, cx: x0 + dx / 2 - CURVATURE * dy, cy: y0 + dy / 2 + CURVATURE * dx, line_width: width, line_alpha: isActive ? 0.85 : 0.12 };
    const head = { ...getPoint(HEAD_POSITION), angle, size: 4 + 3.2 * width, line_color: style.colour, fill_color: style.hollow ? "white" : style.colour };
    const sign = { ...getPoint(0.42), text: style.sign, text_color: style.colour };
    return { style, isActive, shaft, head, sign, length: Math.hypot(dx, dy) };
  }

  // Draws `arrows`, and fades those that do not touch the `selected` agent.
  show(arrows, selected) {
    const isActive = ({ source, target }) => selected === null || source === selected || target === selected;
    const degrees = this.data.names.map(() => 0);
    for (const { source, target } of arrows.filter(isActive)) for (const agent of [source, target]) degrees[agent]++;
    if (selected !== null) degrees[selected] = Infinity;
    const labelOrder = [...degrees.keys()].sort((first, second) => degrees[second] - degrees[first]);
    Object.assign(this, { arrows: arrows.map((arrow) => ({ ...arrow, isActive: isActive(arrow) })), selected, degrees, labelOrder });
    this.requestRedraw();
  }

  // A change of the selection and of the viewport in one event share a redraw.
  requestRedraw() {
    this.pendingRedraw ??= Promise.resolve().then(() => {
      this.pendingRedraw = null;
      this.redraw();
    });
  }
}
