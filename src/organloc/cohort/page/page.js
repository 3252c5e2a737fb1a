"use strict";
// Only one page of cards exists at a time, so the cost of a click hardly depends on the number of scans.
const PAGE_SIZE = 60;
const MOST_BINS = 20;
const BAR_PIXELS = 90;

const byId = (id) => document.getElementById(id);
const blocks = (name) => [...document.querySelectorAll(`script.${name}`)];
const parsed = (block) => JSON.parse(block.textContent);
const spoken = (name) => name.replaceAll("_", " ");
const counted = (number) => number.toLocaleString("en");

const about = parsed(blocks("about")[0]);
const thumbnailBlocks = blocks("thumbnails");
const columns = new Map(about.columns.map((name, index) => [name, index]));
const scans = blocks("rows").flatMap(parsed).map((cells, index) => ({ cells, index }));
const cell = (scan, name) => scan.cells[columns.get(name)] ?? null;
const organs = about.columns.filter((name) => name.endsWith("_status")).map((name) => name.slice(0, -7));
const isAudited = columns.has("audit_verdict");

const SHOWN = {
  "all rows": () => true,
  "CT volumes": (scan) => cell(scan, "kind") === "ct" && !cell(scan, "error"),
  scouts: (scan) => cell(scan, "kind") === "scout" && !cell(scan, "error"),
  "with notes": (scan) => cell(scan, "notes"),
  failed: (scan) => cell(scan, "error"),
  ...(isAudited && { "fell short": (scan) => cell(scan, "audit_verdict") === "short" }),
};
const SORT_KEYS = {
  "least confident first": (scan) => certainty(scan) ?? Infinity,
  "by path": (scan) => scan.index,
  ...(isAudited && { "most over-scan first": (scan) => -(cell(scan, "audit_excess_mm") ?? -1) }),
};

let kept = []; // conditions on other organs than the one being chosen
let matching = [];
let page = 0;

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

function certainty(scan) {
  const organ = byId("organ").value;
  if (!organ) return cell(scan, "certainty");
  const confidence = cell(scan, `${organ}_confidence`);
  return confidence === null ? null : Math.max(confidence, 1 - confidence);
}

function meets(scan, { organ, status }) {
  const actual = cell(scan, `${organ}_status`);
  return status === "present" ? actual === "complete" || actual === "truncated" : actual === status;
}

function mentions(scan, words) {
  scan.text ??= ["path", "series_description", "body_range", "findings", "notes", "error"]
    .map((name) => cell(scan, name) ?? "").join(" ").toLowerCase();
  return words.every((word) => scan.text.includes(word));
}

function update() {
  const chosen = { organ: byId("organ").value, status: byId("status").value };
  const conditions = chosen.organ && chosen.status ? [...kept, chosen] : kept;
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const isShown = SHOWN[byId("show").value];
  const sortKey = SORT_KEYS[byId("sort").value];
  matching = scans.filter(
    (scan) => isShown(scan) && conditions.every((each) => meets(scan, each))
      && (!words.length || mentions(scan, words)),
  );
  for (const scan of matching) scan.key = sortKey(scan);
  matching.sort((one, other) => one.key - other.key || one.index - other.index);

  byId("status").disabled = !chosen.organ;
  byId("keep").disabled = conditions === kept;
  byId("kept").replaceChildren(...kept.map(keptButton));
  byId("export").textContent = `Export ${counted(matching.length)} as CSV`;
  if (isAudited) drawHistogram();
  showPage(0);
}

function keptButton(condition) {
  const button = element("button", "", `${spoken(condition.organ)} ${condition.status} ×`);
  button.type = "button";
  button.onclick = () => {
    kept = kept.filter((each) => each !== condition);
    update();
  };
  return button;
}

function showPage(number) {
  page = number;
  const first = page * PAGE_SIZE;
  const shown = matching.slice(first, first + PAGE_SIZE);
  byId("scans").replaceChildren(...shown.map(card));
  byId("position").textContent = shown.length
    ? `${counted(first + 1)} to ${counted(first + shown.length)} of ${counted(matching.length)}`
    : "No scan matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_SIZE >= matching.length;
}

function card(scan) {
  const node = element("article", "scan");
  const line = (className, text) => text && node.append(element("p", className, text));
  const size = about.thumbnailsPerBlock;
  const thumbnail = parsed(thumbnailBlocks[Math.floor(scan.index / size)])[scan.index % size];
  if (thumbnail) {
    node.append(Object.assign(element("img", ""), { src: `data:image/webp;base64,${thumbnail}`, alt: "" }));
  }
  const path = cell(scan, "path");
  line("path", (path.startsWith(about.summary.folder) && path.slice(about.summary.folder.length + 1)) || path);
  const facts = [
    cell(scan, "series_description"),
    cell(scan, "views") ? `scouts: ${cell(scan, "views")}` : cell(scan, "body_range")?.replaceAll(" ", ", "),
    certainty(scan) !== null && `certainty ${certainty(scan).toFixed(2)}`,
  ];
  line("faint", facts.filter(Boolean).join(" · "));
  line("failed", cell(scan, "error"));
  for (const status of ["complete", "truncated"]) {
    const names = organs.filter((organ) => meets(scan, { organ, status })).map(spoken);
    line(status, names.length && `${status}: ${names.length === organs.length ? "all" : names.join(", ")}`);
  }
  if (cell(scan, "audit_excess_mm") !== null) {
    const short = cell(scan, "audit_verdict") === "short" ? ", fell short" : "";
    line("", `over-scan ${cell(scan, "audit_excess_mm").toFixed(0)} mm${short}`);
  }
  line("faint", cell(scan, "findings") && `notes: ${spoken(cell(scan, "findings").replaceAll(" ", ", "))}`);
  node.tabIndex = 0;
  node.onclick = () => getSelection().isCollapsed && showDetails(scan);
  node.onkeyup = (event) => event.key === " " && showDetails(scan);
  return node;
}

function showDetails(scan) {
  const rows = about.columns.filter((name) => cell(scan, name) !== null).map((name) => {
    const row = element("tr", "");
    row.append(element("th", "", name), element("td", "", cell(scan, name)));
    return row;
  });
  byId("details").querySelector("table").replaceChildren(...rows);
  byId("details").showModal();
}

function drawHistogram() {
  const excesses = matching.map((scan) => cell(scan, "audit_excess_mm")).filter((mm) => mm !== null);
  excesses.sort((one, other) => one - other);
  byId("audit").hidden = !excesses.length;
  if (!excesses.length) return;
  const width = [5, 10, 20, 25, 50].find((mm) => excesses.at(-1) < mm * MOST_BINS) ?? 100;
  const counts = new Array(Math.max(MOST_BINS / 2, Math.floor(excesses.at(-1) / width) + 1)).fill(0);
  for (const mm of excesses) counts[Math.floor(mm / width)] += 1;
  const middle = (excesses.length - 1) / 2;
  const median = (excesses[Math.floor(middle)] + excesses[Math.ceil(middle)]) / 2;
  byId("audit-title").textContent = `Over-scan in mm, both ends together: ${counted(excesses.length)} scans, `
    + `median ${median.toFixed(0)} mm, ${counted(matching.filter(SHOWN["fell short"]).length)} fell short`;
  byId("histogram").replaceChildren(...counts.map((count, index) => {
    const bin = element("div", "bin");
    const bar = element("div", "bar");
    bar.style.height = `${Math.ceil((BAR_PIXELS * count) / Math.max(...counts))}px`;
    bin.title = `${index * width} to ${(index + 1) * width} mm`;
    bin.append(element("div", "count", count || ""), bar, element("div", "faint", index * width));
    return bin;
  }));
}

function exportMatching() {
  const formulaStart = new RegExp(`^(?:${about.formulaStart})`);
  const field = (value) => typeof value === "string"
    ? `"${formulaStart.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`
    : value ?? "";
  const lines = [about.columns, ...matching.map((scan) => scan.cells)].map((cells) => `${cells.map(field)}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  Object.assign(element("a", ""), { href, download: "selected-scans.csv" }).click();
}

function start() {
  const { folder, rows, failed, skipped } = about.summary;
  const skips = Object.entries(skipped).map(([reason, count]) => `${reason} (${counted(count)})`);
  byId("summary").textContent = `${folder}: ${counted(rows)} rows, of which ${counted(failed)} failed.`
    + (skips.length ? ` Skipped: ${skips.join("; ")}.` : "");
  byId("organ").append(new Option("any", ""), ...organs.map((organ) => new Option(spoken(organ), organ)));
  byId("show").append(...Object.keys(SHOWN).map((name) => new Option(name)));
  byId("sort").append(...Object.keys(SORT_KEYS).map((name) => new Option(name)));
  byId("controls").oninput = update;
  byId("controls").onsubmit = (event) => event.preventDefault();
  byId("keep").onclick = () => {
    kept.push({ organ: byId("organ").value, status: byId("status").value });
    byId("organ").value = byId("status").value = "";
    update();
  };
  byId("previous").onclick = () => showPage(page - 1);
  byId("next").onclick = () => showPage(page + 1);
  byId("export").onclick = exportMatching;
  update();
}

start();
