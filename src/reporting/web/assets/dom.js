// Helpers that create elements and format values. Every string is inserted as a text node, so the output
// of a job cannot inject markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "rect", "text", "line"]);

/**
 * Creates an element. `selector` is a tag with optional classes, as in "td.number". Nested arrays in `children`
 * are flattened, a plain object sets attributes, and null, undefined and false are skipped.
 */
function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat(Infinity)) {
    if (child === null || child === undefined || child === false) continue;
    if (child.constructor === Object) setAttributes(element, child);
    else element.append(child);
  }
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
}

/**
 * Replaces the children of `element` with the result of `renderChildren`, and hides it if there are none. Does
 * nothing if `dependencies` is unchanged, which preserves the text selection and the scroll position.
 */
function updateElement(element, dependencies, renderChildren) {
  const cacheKey = JSON.stringify(dependencies);
  if (element.cacheKey === cacheKey) return;
  element.cacheKey = cacheKey;
  element.replaceChildren(...createElement("div", renderChildren()).childNodes);
  element.hidden = !element.firstChild;
}

const NUMBER_FORMAT = new Intl.NumberFormat("en");
const DATE_FORMAT = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

const formatNumber = (value) => (value === null || value === undefined ? "" : NUMBER_FORMAT.format(value));
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (fraction) => `${fraction > 0 && fraction < 0.01 ? "<1" : Math.round(fraction * 100)}%`;
const formatDate = (timestamp) => DATE_FORMAT.format(new Date(timestamp));
const capitalizeText = (text) => text[0].toUpperCase() + text.slice(1);

function formatBytes(byteCount) {
  const exponent = Math.min(4, Math.floor(Math.log2(Math.max(1, byteCount)) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][exponent];
  return `${(byteCount / 1024 ** exponent).toFixed(exponent ? 1 : 0)} ${unit}`;
}

function formatDuration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const wholeSeconds = Math.round(seconds);
  if (wholeSeconds < 3600) return `${Math.floor(wholeSeconds / 60)} min ${wholeSeconds % 60} s`;
  return `${Math.floor(wholeSeconds / 3600)} h ${Math.floor(wholeSeconds / 60) % 60} min`;
}

const renderBadge = (status) => createElement(`span.badge.${status}`, status);
const renderHeading = (title, ...controls) => createElement("div.heading", createElement("h2", title), controls);
const renderNumberCell = (value) => createElement("td.number", formatNumber(value));

/** Renders a table. A name in `columns` that starts with "#" marks a numeric column. */
function renderTable(columns, rows) {
  const headerCells = columns.map((name) =>
    createElement(name.startsWith("#") ? "th.number" : "th", name.replace("#", "")),
  );
  const header = createElement("thead", createElement("tr", headerCells));
  return createElement("div.scroll", createElement("table", header, createElement("tbody", rows)));
}

/** Renders a progress bar, which is indeterminate if `fraction` is null or not finite. */
function renderBar(colorClass, fraction) {
  const isDeterminate = Number.isFinite(fraction);
  const selector = isDeterminate ? `div.${colorClass}` : `div.${colorClass}.indeterminate`;
  const percent = isDeterminate ? Math.min(1, fraction) * 100 : 100;
  return createElement("div.bar", createElement(selector, { style: { width: `${percent}%` } }));
}

/** Returns the completed fraction of `phase`, or null if its input size is unknown. */
function getPhaseProgress(phase) {
  if (phase.is_finished) return 1;
  return phase.total_bytes ? phase.processed_bytes / phase.total_bytes : null;
}

/** Shows a tooltip next to the pointer of `event`. Empty elements of `lines` are skipped. */
function showTooltip(event, title, lines) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = false;
  tooltip.replaceChildren(
    createElement("b", title),
    ...lines.filter(Boolean).map((line) => createElement("div", line)),
  );
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8))}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 8)}px`;
}

function hideTooltip() {
  document.getElementById("tooltip").hidden = true;
}

/** Sets the breadcrumbs after "Jobs" to `items`, each `{ name, href }`, and the document title to the last name. */
function setBreadcrumbs(items) {
  const breadcrumbs = [{ name: "Jobs", href: items.length > 0 && "#/" }, ...items];
  updateElement(document.getElementById("breadcrumbs"), breadcrumbs, () =>
    breadcrumbs.map(({ name, href }) => (href ? createElement("a", { href }, name) : createElement("span", name))),
  );
  document.title = `${breadcrumbs.at(-1).name} · mrstream`;
}
