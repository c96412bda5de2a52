// Helpers for all components, and the page's start. Names are inserted as text, never as HTML.
"use strict";

// By kind, a function of (element, data) that fills an element of `Page.add_component`.
const COMPONENTS = {};
// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS = {
  blue: "#0072b2", orange: "#e69f00", green: "#009e73", vermillion: "#d55e00",
  purple: "#cc79a7", sky: "#56b4e9", grey: "#767676", ink: "#222222",
};
const FONT = "system-ui, sans-serif";
const LABEL_PIXELS = 12;

const clampValue = (value, low, high) => Math.min(high, Math.max(low, value));
const compareText = new Intl.Collator("en", { numeric: true }).compare;
const formatCount = (count, noun) => `${formatValue(count)} ${noun}${count === 1 ? "" : "s"}`;
const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createButton(text, onclick, className = "") {
  return createElement("button", { type: "button", className, onclick }, text);
}

function createLegendEntry(symbol, colour, label) {
  const mark = createElement("b", { ariaHidden: "true" }, symbol);
  mark.style.color = colour;
  return createElement("span", {}, mark, label);
}

function formatValue(value) {
  if (typeof value !== "number") return String(value ?? "");
  if (Number.isInteger(value) || Math.abs(value) >= 1000) return Math.round(value).toLocaleString("en");
  return Math.abs(value) < 1e-4 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

// Elides the middle, because names often differ at the end.
function truncateText(text, maxLength) {
  const characters = [...text];
  if (characters.length <= maxLength) return text;
  return [...characters.slice(0, maxLength / 2), "…", ...characters.slice(1 - maxLength / 2)].join("");
}

// Returns a function that reserves a label's box in pixels, or returns false if it is occupied.
function createLabelPlacer(width, height) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  context.font = `${LABEL_PIXELS}px ${FONT}`;
  const boxes = [];
  return (text, x, y) => {
    if (x < 0 || x > width || y < 0 || y > height) return false;
    const halfWidth = context.measureText(text).width / 2 + 3;
    const overlaps = (box) => Math.abs(box.y - y) < LABEL_PIXELS + 3 && Math.abs(box.x - x) < box.halfWidth + halfWidth;
    return !boxes.some(overlaps) && boxes.push({ x, y, halfWidth }) > 0;
  };
}

async function loadLibrary() {
  const compressed = new Blob([decodeBase64(document.getElementById("page-library").textContent)]);
  const script = await new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(createElement("script", { textContent: script }));
  Bokeh.set_log_level("warn");
}

async function startPage() {
  for (const button of document.querySelectorAll("nav button")) {
    const heading = document.getElementById(button.dataset.section);
    button.onclick = () => {
      heading.scrollIntoView();
      heading.focus();
    };
  }
  await loadLibrary();
  const data = JSON.parse(document.getElementById("page-data").textContent);
  const elements = [...document.querySelectorAll("[data-component]")];
  await Promise.all(elements.map((element, index) => COMPONENTS[element.dataset.component](element, data[index])));
  document.body.dataset.ready = "true";
}
