"use strict";
// The rows, the reviewer's marks, and small helpers. The page only ever sets text, never markup.

const byId = (id) => document.getElementById(id);
const blocks = (name) => [...document.querySelectorAll(`script.${name}`)];
const parsed = (block) => JSON.parse(block.textContent);
const spoken = (name) => name.replaceAll("_", " ");
const counted = (number) => number.toLocaleString("en");

const about = parsed(blocks("about")[0]);
const pictureBlocks = blocks("pictures");
const columns = new Map(about.columns.map((name, index) => [name, index]));
const scans = blocks("rows").flatMap(parsed).map((cells, index) => ({ cells, index }));
const cell = (scan, name) => scan.cells[columns.get(name)] ?? null;
const words = (scan, name) => cell(scan, name)?.split(" ") ?? [];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function button(text, className, action) {
  const onclick = (event) => {
    event.stopPropagation();
    action();
  };
  return Object.assign(element("button", className, text), { type: "button", onclick });
}

function picturesOf(scan) {
  const size = about.picturesPerBlock;
  return parsed(pictureBlocks[Math.floor(scan.index / size)])[scan.index % size] ?? { figures: {} };
}

const pictureAddress = (name) => `${encodeURIComponent(about.pictures)}/${name}`;
const withoutFolder = (text) => text.replaceAll(`${about.summary.folder}/`, "").replaceAll(`${about.summary.folder}\\`, "");
const nameOf = (scan) => (cell(scan, "path") === about.summary.folder ? "." : withoutFolder(cell(scan, "path")));

function download(name, rows) {
  const formulaStart = new RegExp(`^(?:${about.formulaStart})`);
  const field = (value) => typeof value === "string"
    ? `"${formulaStart.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`
    : value ?? "";
  const href = URL.createObjectURL(new Blob(rows.map((cells) => `${cells.map(field)}\n`), { type: "text/csv" }));
  Object.assign(element("a"), { href, download: name }).click();
}

// Marks go by a scan's path and series, so they outlast a new index of the same archive.
const MARKS_KEY = `organloc marks of ${about.summary.folder}`;
const markKey = (scan) => `${cell(scan, "kind")} ${nameOf(scan)} ${cell(scan, "series") ?? ""}`;
let marks = {};

function loadMarks() {
  try {
    marks = JSON.parse(localStorage.getItem(MARKS_KEY)) ?? marks;
  } catch { /* storage is switched off; setMark says so */ }
}

const markOf = (scan) => marks[markKey(scan)] ?? null;

function setMark(scan, mark) {
  loadMarks(); // another tab may have added some
  marks[markKey(scan)] = mark ?? undefined;
  try {
    localStorage.setItem(MARKS_KEY, JSON.stringify(marks));
  } catch {
    byId("summary").textContent = "This browser does not keep the marks. Export them before you leave the page.";
  }
}
