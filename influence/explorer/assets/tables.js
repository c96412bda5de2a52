// Tables that sort, filter and state their row count.

const INITIAL_ROW_COUNT = 15;
const FURTHER_ROW_COUNT = 200;
const MIN_ROWS_TO_FILTER = 7;
const MAX_UNWRAPPED_LENGTH = 52;

function compareCells(first, second) {
  const difference = Number(first) - Number(second);
  return Number.isNaN(difference) ? compareText(String(first), String(second)) : difference;
}

function sortRows(rows, column, sign) {
  const isEmpty = (row) => (row[column] ?? "") === "";
  return rows.toSorted((a, b) => isEmpty(a) - isEmpty(b) || sign * compareCells(a[column], b[column]));
}

function createAgentButton(name) {
  return createButton(name, () => dispatchEvent(new CustomEvent("select-agent", { detail: name })), "link");
}

function createTable({ title, header, rows, agent_columns: agentColumns = [] }) {
  let [sortedRows, limit] = [rows, INITIAL_ROW_COUNT];
  const filter = createElement("input", { type: "search", placeholder: "Filter rows", ariaLabel: `Filter rows: ${title}` });
  const rowCount = createElement("span", { className: "row-count", ariaLive: "polite" });
  const cue = createElement("span", { className: "scroll-cue", hidden: true }, "Scroll sideways for more columns →");
  const body = createElement("tbody");
  const headerCells = header.map((name, column) => createElement("th", { scope: "col" }, createButton(name, () => sortByColumn(column))));
  const table = createElement("table", { ariaLabel: title }, createElement("thead", {}, createElement("tr", {}, ...headerCells)), body);
  const scroller = createElement("div", { className: "table-scroll" }, table);
  const moreButton = createButton("Show more rows", () => {
    limit += FURTHER_ROW_COUNT;
    showRows();
  }, "link");

  function createCell(value, column) {
    const text = formatValue(value);
    const content = agentColumns.includes(header[column]) ? createAgentButton(text) : text;
    return createElement("td", { className: text.length > MAX_UNWRAPPED_LENGTH ? "long" : "" }, content);
  }

  function showRows() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matchesWords = (text) => words.every((word) => text.includes(word));
    const matches = words.length ? sortedRows.filter((row) => matchesWords(row.map(formatValue).join(" ").toLowerCase())) : sortedRows;
    body.replaceChildren(...matches.slice(0, limit).map((row) => createElement("tr", {}, ...row.map(createCell))));
    moreButton.hidden = matches.length <= limit;
    const matchCount = words.length ? `${formatValue(matches.length)} of ` : "";
    rowCount.textContent = matchCount + formatCount(rows.length, "row") + (moreButton.hidden ? "" : `, first ${limit} shown`);
  }

  function sortByColumn(column) {
    const isAscending = headerCells[column].ariaSort !== "ascending";
    for (const cell of headerCells) cell.ariaSort = null;
    headerCells[column].ariaSort = isAscending ? "ascending" : "descending";
    sortedRows = sortRows(rows, column, isAscending ? 1 : -1);
    showRows();
  }

  const observer = new ResizeObserver(() => requestAnimationFrame(() => {
    cue.hidden = scroller.scrollWidth <= scroller.clientWidth + 1;
    scroller.tabIndex = cue.hidden ? -1 : 0;
  }));
  for (const element of [scroller, table]) observer.observe(element);
  Object.assign(filter, { oninput: showRows, hidden: rows.length < MIN_ROWS_TO_FILTER });
  showRows();
  const controls = createElement("div", { className: "controls" }, createElement("b", { hidden: !title }, title), filter, rowCount, cue);
  return createElement("div", { className: "table" }, controls, scroller, moreButton);
}

COMPONENTS.table = (element, data) => element.append(createTable(data));
