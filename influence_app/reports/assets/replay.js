// Draws the animation that replay/player.py writes. Names are inserted as text, never as HTML.

const FRAME_MILLISECONDS = 140;
const MAX_EVENTS_SHOWN = 60;
const RAY_COUNT = 360;
const MIN_LABELLED_RANGE = 16; // pixels
const RESERVED_HEIGHT = 180; // pixels of the window, for the heading, the controls and the legend

const getElement = (name) => document.getElementById(`replay-${name}`);
const [canvas, slider] = [getElement("canvas"), getElement("slider")];
const context = canvas.getContext("2d");
let animation, west, south, east, north, agentCount, hasCameras, cursor;
let scale = 1; // pixels per unit of the world
let timer = null;

function decodeArrays(fields) {
  for (const [key, value] of Object.entries(fields)) {
    if (value?.base64 === undefined) continue;
    const bytes = decodeBase64(value.base64);
    fields[key] = value.type === "int16" ? new Int16Array(bytes.buffer) : bytes;
  }
}

const toPixels = ([x, y]) => [(x - west) * scale, (north - y) * scale];

function tracePath(points) {
  context.beginPath();
  for (const point of points) context.lineTo(...toPixels(point));
}

function fillPolygon(points, colour, alpha = 1) {
  tracePath(points);
  Object.assign(context, { fillStyle: colour, globalAlpha: alpha });
  context.fill();
  context.globalAlpha = 1;
}

function traceCircle(position, radius) {
  context.beginPath();
  context.arc(...toPixels(position), radius, 0, 2 * Math.PI);
}

function drawDot(position, radius, colour) {
  traceCircle(position, radius);
  context.fillStyle = colour;
  context.fill();
}

function drawLabel(text, position, offset, size, weight = "") {
  const [x, y] = toPixels(position);
  Object.assign(context, { font: `${weight} ${size}px system-ui, sans-serif`, lineJoin: "round" });
  Object.assign(context, { textAlign: "center", textBaseline: "middle", lineWidth: 2.5 });
  Object.assign(context, { strokeStyle: "#ffffffb0", fillStyle: animation.colours.ink });
  context.strokeText(text, x, y + offset);
  context.fillText(text, x, y + offset);
}

function drawLinks(frame, geometry, width) {
  geometry.shafts.forEach((shaft, pair) => {
    const markStyle = animation.link_styles[animation.links[frame * geometry.shafts.length + pair] - 1];
    if (!markStyle || shaft[0][0] === null) return;
    tracePath(shaft);
    Object.assign(context, { strokeStyle: markStyle.colour, lineWidth: width * markStyle.size });
    context.setLineDash(markStyle.dashed ? [3 * width, 2 * width] : []);
    context.stroke();
    fillPolygon(geometry.heads[pair], markStyle.colour);
  });
  context.setLineDash([]);
}

// The near and the far border of a view, as in scenarios/pictures/views.py.
function computeViewBorders(geometry, camera, footprint, rotation) {
  const [x, y] = geometry.mounts[camera];
  const borders = [[], []];
  for (let count = 0; count <= RAY_COUNT; count++) {
    const localRay = (count + RAY_COUNT / 2) % RAY_COUNT;
    if (!animation.footprints[(2 * footprint + 1) * RAY_COUNT + localRay]) continue;
    const ray = (localRay + rotation) % RAY_COUNT;
    const bearing = (2 * Math.PI * ray) / RAY_COUNT;
    borders.forEach((border, side) => {
      const visibleRange = geometry.visible_ranges[camera * RAY_COUNT + ray];
      const distance = (Math.min(animation.footprints[(2 * footprint + side) * RAY_COUNT + localRay], visibleRange) * animation.max_range) / 255;
      border.push([x + distance * Math.sin(bearing), y + distance * Math.cos(bearing)]);
    });
  }
  return borders;
}

function drawTargets(frame, geometry, radius) {
  const cellCount = geometry.cells.length / 2;
  for (let cell = 0; cell < cellCount; cell++) {
    const index = frame * cellCount + cell;
    const markStyle = animation.target_styles[((animation.targets[index >> 2] >> (2 * (index & 3))) & 3) - 1];
    if (!markStyle) continue;
    const x = west + ((east - west) * geometry.cells[2 * cell]) / 2 ** 14;
    const y = south + ((north - south) * geometry.cells[2 * cell + 1]) / 2 ** 14;
    drawDot([x, y], radius * markStyle.size, markStyle.colour);
  }
}

function drawCameras(frame, geometry) {
  const size = clampValue((animation.max_range * scale) / 110, 0.3, 1) ** 0.7;
  const getFootprintIndex = (camera) => animation.footprint_indices[frame * agentCount + camera];
  const activeCameras = [...animation.names.keys()].filter((camera) => getFootprintIndex(camera) >= 0);
  for (const lane of geometry.lanes) fillPolygon(lane, animation.colours.stream, size);
  for (const camera of activeCameras) {
    const rotation = animation.rotations[frame * agentCount + camera];
    const [near, far] = computeViewBorders(geometry, camera, getFootprintIndex(camera), rotation);
    fillPolygon([...far, geometry.mounts[camera]], animation.colours.view, 0.12);
    fillPolygon([...far, ...near.reverse()], animation.colours.view, 0.3);
  }
  for (const pillar of geometry.pillars) fillPolygon(pillar, animation.colours.pillar);
  drawTargets(frame, geometry, clampValue(0.34 * scale, 0.7, 3));
  drawLinks(frame, geometry, 2.2 * size);
  for (const camera of activeCameras) {
    tracePath([geometry.mounts[camera], geometry.positions[camera]]);
    Object.assign(context, { strokeStyle: animation.colours.ink, lineWidth: 0.8 });
    context.stroke();
    drawDot(geometry.mounts[camera], 2 * size, animation.colours.ink);
    drawDot(geometry.positions[camera], 6 * size, animation.colours.ink);
  }
  const placeLabel = createLabelPlacer(canvas.clientWidth, canvas.clientHeight);
  for (const camera of animation.max_range * scale < MIN_LABELLED_RANGE ? [] : activeCameras) {
    const [name, position] = [animation.names[camera], geometry.positions[camera]];
    const [[x, y], offset] = [toPixels(position), geometry.label_sides[camera] * (8 + 8 * size)];
    if (placeLabel(name, x, y + offset)) drawLabel(name, position, offset, LABEL_PIXELS);
  }
}

function drawNodes(frame, geometry) {
  const radius = animation.radius * scale;
  drawLinks(frame, geometry, clampValue(radius / 14, 0.6, 2.4));
  geometry.positions.forEach((position, node) => {
    const load = animation.loads[frame * agentCount + node] / 100;
    const [x, y] = toPixels(position);
    drawDot(position, radius, "#ffffff");
    context.save();
    context.clip();
    context.fillStyle = animation.colours.load;
    context.fillRect(x - radius, y + radius * (1 - 2 * load), 2 * radius, 2 * radius);
    context.restore();
    Object.assign(context, { strokeStyle: animation.colours.ink, lineWidth: 1 });
    context.stroke();
    const arm = animation.arms[animation.arm_indices[frame * agentCount + node]];
    const armSize = Math.min(0.75 * radius, (3 * radius) / arm.length);
    if (armSize >= LABEL_PIXELS) drawLabel(arm, position, 0, armSize, "600");
    if (radius < 22) return;
    const fontSize = clampValue(0.36 * radius, LABEL_PIXELS, 15);
    drawLabel(animation.names[node], position, -0.58 * radius, fontSize);
    drawLabel(`${(load * animation.peak).toFixed(animation.peak < 10 ? 1 : 0)}/s`, position, 0.6 * radius, fontSize);
  });
}

function showFrame(frame) {
  const step = animation.steps[frame];
  slider.value = frame;
  slider.ariaValueText = getElement("caption").textContent = animation.captions[frame];
  canvas.ariaLabel = `The scene at ${animation.captions[frame]}. The list of events names its edges.`;
  cursor.data_source.data = { x: [step] };
  const events = animation.events.filter(([firstStep]) => firstStep <= step);
  const lines = events.slice(-MAX_EVENTS_SHOWN).reverse().map(([, text]) => text);
  if (events.length > MAX_EVENTS_SHOWN) lines.push(`and ${formatCount(events.length - MAX_EVENTS_SHOWN, "earlier event")}`);
  if (!events.length) lines.push("No edge has been detected yet.");
  getElement("events").replaceChildren(...lines.map((text) => createElement("li", {}, text)));
  context.clearRect(0, 0, (east - west) * scale, (north - south) * scale);
  (hasCameras ? drawCameras : drawNodes)(frame, animation.geometries[animation.geometry_indices[frame]]);
}

function resizeCanvas() {
  const isEnlarged = getElement("enlarge").checked;
  getElement("panels").classList.toggle("wide", isEnlarged);
  const maxHeight = isEnlarged ? Infinity : clampValue(innerHeight - RESERVED_HEIGHT, 280, 700);
  scale = Math.min(getElement("viewport").clientWidth / (east - west), maxHeight / (north - south));
  canvas.style.width = `${(east - west) * scale}px`;
  canvas.width = Math.ceil((east - west) * scale * devicePixelRatio);
  canvas.height = Math.ceil((north - south) * scale * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  showFrame(slider.valueAsNumber);
}

function setPlaying(playing) {
  clearInterval(timer);
  timer = playing ? setInterval(advanceFrame, FRAME_MILLISECONDS) : null;
  getElement("play").textContent = playing ? "Pause" : "Play";
  if (playing && slider.value === slider.max) showFrame(0);
}

function advanceFrame() {
  if (slider.value === slider.max) setPlaying(false);
  else showFrame(slider.valueAsNumber + 1);
}

function showNearestFrame(step) {
  const distances = animation.steps.map((frameStep) => Math.abs(frameStep - step));
  showFrame(distances.indexOf(Math.min(...distances)));
}

function buildLegend() {
  const entries = hasCameras
    ? animation.target_styles.map((markStyle) => ["●", markStyle.colour, markStyle.label])
    : [["8", animation.colours.ink, "servers chosen (× share of optional content; – if none was chosen)"]];
  const { view, pillar, load } = animation.colours;
  if (hasCameras) entries.push(["◆", view, "view"], ["■", pillar, "pillar"]);
  else entries.push(["●", load, "load, in requests per second"]);
  for (const { dashed, colour, label } of animation.used_link_styles) entries.push([dashed ? "╍▶" : "━▶", colour, label]);
  getElement("legend").append(...entries.map((entry) => createLegendEntry(...entry)));
}

COMPONENTS.replay = async (_element, data) => {
  [data, ...data.geometries].forEach(decodeArrays);
  [animation, agentCount, hasCameras] = [data, data.names.length, data.kind === "cameras"];
  [[west, south], [east, north]] = data.corners;
  const chart = createChart(data.chart);
  getElement("timeline").append(chart.element);
  const { plot } = await chart.draw((figure) => (cursor = figure.vspan([0], { line_color: COLOURS.vermillion, line_width: 2 })));
  plot.on_event("tap", ({ x }) => showNearestFrame(x));
  slider.max = data.steps.length - 1;
  slider.oninput = () => showFrame(slider.valueAsNumber);
  getElement("play").onclick = () => setPlaying(timer === null);
  getElement("events").hidden = !data.events.length;
  getElement("enlarge").onchange = resizeCanvas;
  addEventListener("resize", resizeCanvas);
  buildLegend();
  resizeCanvas();
};
