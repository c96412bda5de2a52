// Connects the search, the filters, the network and the details panel.

const MAX_MATCHES = 10;
const MAX_THRESHOLDS = 100;
const MAX_AGENTS_WITHOUT_ZOOM = 30;
const ZOOM_FACTOR = 1.5;
// By key, the arguments of `moveViewport`.
const KEY_MOVES = {
  ArrowLeft: [-0.2, 0, 1], ArrowRight: [0.2, 0, 1], ArrowUp: [0, 0.2, 1], ArrowDown: [0, -0.2, 1],
  "+": [0, 0, ZOOM_FACTOR], "=": [0, 0, ZOOM_FACTOR], "-": [0, 0, 1 / ZOOM_FACTOR],
};

// Returns 0 and quantiles of the strengths, so that each slider position hides some edges.
function listThresholds(edges) {
  const strengths = [...new Set(edges.map((edge) => edge.strength).filter((strength) => strength > 0))].sort((a, b) => a - b);
  const stride = Math.ceil(strengths.length / MAX_THRESHOLDS);
  return [0, ...strengths.filter((_, index) => (strengths.length - 1 - index) % stride === 0)];
}

COMPONENTS.explorer = async (element, data) => {
  const getControl = (name) => element.querySelector(`[name="${name}"]`);
  const getPanel = (name) => element.querySelector(`.${name}`);
  const network = new NetworkView(getPanel("network"), data, selectAgent);
  const details = new DetailsPanel(getPanel("agent-details"), data, revealAgent);
  const thresholds = listThresholds(data.edges);
  const getGroupMembers = () => data.groups[getControl("group").selectedIndex - 1]?.members;
  let selected = null;

  function filterEdges() {
    const threshold = thresholds[getControl("strength").valueAsNumber];
    const [component, lag] = ["component", "lag"].map((name) => getControl(name).value);
    const members = new Set(getGroupMembers());
    getControl("threshold").value = getControl("strength").ariaValueText = formatValue(threshold);
    return data.edges.filter((edge) =>
      (edge.strength ?? 0) >= threshold &&
      (!component || edge.component === component) &&
      (!lag || edge.lag === lag) &&
      (!members.size || members.has(edge.source) || members.has(edge.target)));
  }

  function updateView() {
    const edges = filterEdges();
    const arrows = buildArrows(edges);
    const summary = `${formatEdgeCount(edges)}, as ${formatCount(arrows.length, "arrow")}`;
    const hidden = edges.length < data.edges.length ? `; the filters hide ${formatValue(data.edges.length - edges.length)}` : "";
    getPanel("edge-count").textContent = `${summary}${hidden}. Wider arrows are stronger.`;
    getPanel("network").ariaLabel = `Network of ${formatCount(data.names.length, "agent")} with ${summary}. The search field and the table of edges have the same content as text.`;
    const styles = Object.values(EDGE_STYLES).filter((style) => arrows.some((arrow) => arrow.style === style));
    const legendEntries = styles.map(({ symbol, colour, label }) => createLegendEntry(symbol, colour, label));
    if (data.groups.length > 1) legendEntries.push(createLegendEntry("■", "#b9d8ea", "group: agents that are closely linked"));
    getPanel("legend").replaceChildren(...legendEntries);
    network.show(arrows, selected);
    details.show(selected, edges);
  }

  function selectAgent(agent) {
    selected = agent;
    updateView();
  }

  // Selects an agent that may be out of view, and shows it with its neighbours.
  function revealAgent(agent) {
    selectAgent(agent);
    const edges = data.edges.filter(({ source, target }) => source === agent || target === agent);
    const showsAll = agent === null || data.names.length <= MAX_AGENTS_WITHOUT_ZOOM;
    network.fitAgents(showsAll ? undefined : [agent, ...edges.flatMap(({ source, target }) => [source, target])]);
  }

  function findMatches() {
    const query = getControl("search").value.trim().toLowerCase();
    const agents = [...data.names.keys()].filter((agent) => query && data.names[agent].toLowerCase().includes(query));
    return agents.sort((first, second) => data.names[first].length - data.names[second].length);
  }

  function showMatches() {
    const agents = findMatches();
    const buttons = agents.slice(0, MAX_MATCHES).map((agent) => createButton(truncateText(data.names[agent], 40), () => revealAgent(agent)));
    const count = createElement("span", { className: "caption" }, `${formatCount(agents.length, "agent")} found`);
    getPanel("matches").replaceChildren(...(getControl("search").value ? [...buttons, count] : []));
  }

  function fillFilter(name, labels) {
    getControl(name).append(...labels.map((label) => new Option(label, label)));
    getControl(name).disabled = !labels.length;
    getControl(name).onchange = updateView;
  }

  for (const name of ["component", "lag"]) fillFilter(name, [...new Set(data.edges.map((edge) => edge[name]))].sort(compareText));
  fillFilter("group", data.groups.map(({ members }, index) => `${index + 1} (${formatCount(members.length, "agent")})`));
  getControl("group").addEventListener("change", () => network.fitAgents(getGroupMembers()));
  Object.assign(getControl("strength"), { max: thresholds.length - 1, oninput: updateView });
  getControl("search").oninput = showMatches;
  getControl("search").onkeydown = ({ key }) => {
    if (key === "Enter") revealAgent(findMatches()[0] ?? null);
  };
  getControl("zoom-in").onclick = () => network.moveViewport(...KEY_MOVES["+"]);
  getControl("zoom-out").onclick = () => network.moveViewport(...KEY_MOVES["-"]);
  getControl("fit").onclick = () => network.fitAgents();
  getControl("enlarge").onchange = ({ target }) => getPanel("panels").classList.toggle("wide", target.checked);
  getPanel("network").onkeydown = (event) => {
    if (!KEY_MOVES[event.key] || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    network.moveViewport(...KEY_MOVES[event.key]);
  };
  addEventListener("select-agent", ({ detail: name }) => {
    revealAgent(data.names.indexOf(name));
    element.scrollIntoView();
    getPanel("agent-details").focus();
  });
  element.network = network; // for tests and benchmarks
  updateView();
  await network.start();
};
