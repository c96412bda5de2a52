// The panel beside the network: the selected agent's edges, undecided pairs and bounds.

const CARDS_PER_PAGE = 12;
const OVERVIEW_CARD_COUNT = 3;
const CHART_DELAY_MILLISECONDS = 60; // lets the network and the text appear first
const STRATUM_OFFSET = 0.12; // between the intervals of one level

function formatEdgeCount(edges) {
  const otherCount = edges.filter(({ status }) => status !== "detected").length;
  const others = otherCount ? `, and ${formatValue(otherCount)} not in the final graph` : "";
  return formatCount(edges.length - otherCount, "edge") + others;
}

function buildEffectChart(edge, data) {
  const levels = [...new Set(edge.curves.flatMap(([, rows]) => rows.map(([level]) => level)))];
  const series = edge.curves.map(([label, rows], index) => {
    const [names, y, low, high] = [0, 1, 2, 3].map((column) => rows.map((row) => row[column]));
    const offset = STRATUM_OFFSET * (index - (edge.curves.length - 1) / 2);
    const x = names.map((name) => levels.indexOf(name) + offset);
    return { label, x, y, low, high, levels: names, style: "markers", emphasised: !index };
  });
  return {
    title: "",
    x_label: `${data.names[edge.source]}'s ${edge.component}`,
    y_label: `change in ${data.names[edge.target]}'s ${data.response} against ${levels[0]}, with 95% intervals`,
    series,
    x_scale: "linear",
    y_scale: "linear",
    x_range: [-0.5, levels.length - 0.5],
    x_ticks: [...levels.entries()],
    y_includes: [0],
  };
}

class DetailsPanel {
  constructor(element, data, selectAgent) {
    Object.assign(this, { element, data, selectAgent, pendingCharts: new Map(), drawnCharts: [], queue: Promise.resolve() });
    // A chart takes tens of milliseconds, so it is drawn only when it scrolls into view.
    this.observer = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) if (isIntersecting) this.enqueueChart(target);
    }, { rootMargin: "400px" });
  }

  enqueueChart(figure) {
    const draw = this.pendingCharts.get(figure);
    this.observer.unobserve(figure);
    this.queue = this.queue.then(async () => {
      await new Promise((resolve) => setTimeout(resolve, CHART_DELAY_MILLISECONDS));
      this.drawnCharts = this.drawnCharts.filter((chart) => chart.figure.isConnected || chart.view.remove());
      if (figure.isConnected) this.drawnCharts.push({ figure, ...(await draw()) });
    });
  }

  createAgentLink(index) {
    return createButton(this.data.names[index], () => {
      this.selectAgent(index);
      this.element.focus({ preventScroll: true });
    }, "link");
  }

  createCard(edge) {
    const { symbol, colour } = getEdgeStyle(edge);
    const path = [this.createAgentLink(edge.source), `'s ${edge.component} → `, this.createAgentLink(edge.target)];
    const card = createElement("article", { className: "edge" }, createElement("p", {}, createElement("b", {}, ...path)));
    const addLine = (...content) => card.append(createElement("p", {}, ...content));
    if (edge.effect) addLine(createLegendEntry(symbol, colour, ` ${this.data.direction_labels[edge.direction]}; ${edge.effect}`));
    if (edge.status === "detected") addLine([`Strength ${formatValue(edge.strength)}`, `lag ${edge.lag}`, edge.notes].filter(Boolean).join(", "));
    const details = Object.entries(edge.details).map(([name, value]) => `${name[0].toUpperCase()}${name.slice(1)}: ${value}.`);
    if (details.length) addLine(details.join(" "));
    if (edge.curves.length) {
      const { element, draw } = createChart(buildEffectChart(edge, this.data));
      this.pendingCharts.set(element, draw);
      this.observer.observe(card.appendChild(element));
    }
    return card;
  }

  createCardList(edges, initialCount) {
    const list = createElement("div");
    const showCards = (count) => {
      list.append(...edges.slice(list.children.length, list.children.length + count).map((edge) => this.createCard(edge)));
      button.hidden = list.children.length === edges.length;
      button.textContent = `Show more (${formatValue(edges.length - list.children.length)} left)`;
    };
    const button = createButton("", () => showCards(CARDS_PER_PAGE), "link");
    showCards(initialCount);
    return [list, button];
  }

  createEdgeSections(agent, edges, allEdges) {
    const name = this.data.names[agent];
    return [["target", `Who influences ${name}`], ["source", `Whom ${name} influences`]].flatMap(([end, title]) => {
      const [selected, all] = [edges, allEdges].map((list) => list.filter((edge) => edge[end] === agent));
      const hidden = all.length > selected.length ? `; ${all.length - selected.length} hidden by the filters` : "";
      const heading = createElement("h4", {}, `${title} (${formatEdgeCount(selected)}${hidden})`);
      return [heading, ...this.createCardList(selected, CARDS_PER_PAGE)];
    });
  }

  createUndecidedSection(agent) {
    const getName = (index) => this.data.names[index] ?? "all";
    const rows = this.data.undecided
      .filter(([source, target]) => [source, target].includes(agent) || [source, target].includes(null))
      .map(([source, target, kind, reason]) => [source, target, `${getName(source)} → ${getName(target)}, ${kind}: ${reason}`]);
    const involvesAgent = ([source, target]) => [source, target].includes(agent);
    const reasons = [...rows.filter(involvesAgent), ...rows.filter((row) => !involvesAgent(row))].map((row) => [row[2]]);
    return reasons.length ? [createTable({ title: "Undecided", header: ["pair and reason"], rows: reasons })] : [];
  }

  createBoundSection(agent) {
    const { names, bounds, has_all_bounds: hasAllBounds } = this.data;
    const rows = [];
    let isComplete = hasAllBounds;
    for (const [target, sources, values, omittedCount] of bounds) {
      isComplete &&= !omittedCount;
      sources.forEach((source, index) => {
        if (source === agent || target === agent) rows.push([names[source], names[target], values[index] ?? "too little data"]);
      });
    }
    const notes = [];
    if (rows.length) notes.push("These pairs were tested and have no edge in the graph. The bound is the largest strength that the data allow, at 95%.");
    if (!isComplete) notes.push("This page stores only some of the bounds of so large a graph; graph.get_bounds() has all.");
    if (!notes.length) return [];
    const table = rows.length ? [createTable({ title: "", header: ["source", "target", "bound"], rows })] : [];
    return [createElement("h4", {}, "Pairs without an edge"), createElement("p", { className: "caption" }, notes.join(" ")), ...table];
  }

  show(agent, edges) {
    this.observer.disconnect();
    this.pendingCharts.clear();
    if (agent === null) {
      const heading = createElement("h3", {}, edges.length ? "Strongest edges" : "No edges to show");
      this.element.replaceChildren(heading, ...this.createCardList(edges, OVERVIEW_CARD_COUNT));
    } else {
      const group = this.data.groups.findIndex(({ members }) => members.includes(agent));
      const clearButton = createButton("Clear the selection", () => {
        this.selectAgent(null);
        this.element.focus({ preventScroll: true });
      }, "link");
      this.element.replaceChildren(
        createElement("h3", {}, this.data.names[agent]),
        createElement("p", { className: "caption" }, group < 0 ? "" : `Group ${group + 1}. `, clearButton),
        ...this.createEdgeSections(agent, edges, this.data.edges),
        ...this.createUndecidedSection(agent),
        ...this.createBoundSection(agent),
      );
    }
    this.element.scrollTop = 0;
  }
}
