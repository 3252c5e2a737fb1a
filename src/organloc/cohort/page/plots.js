// The report's plots. A click on a bar shows its scans.

const PLOT = { width: 340, height: 112, top: 12, foot: 16 };
const MOST_BINS = 12;
const ROW_HEIGHT = 20;
const LABEL_WIDTH = 132;
const LONGEST_LABEL = 20;

// An end that cuts an organ has no excess to speak of.
function plotted(scan, column) {
  const isCut = column.endsWith("_excess_mm") && cell(scan, column.replace("excess", "shortfall")) === null;
  return isCut ? null : cell(scan, column);
}

function bar(attributes, title, filters) {
  const node = shape("rect", { ...attributes, class: "bar", tabindex: 0, role: "link" }, shape("title", {}, title));
  node.onclick = () => go({ ...cleared(), counted: "1", ...filters });
  node.onkeydown = (event) => event.key === "Enter" && node.onclick();
  return node;
}

function plot(caption, height, parts) {
  return element("figure", "plot", element("figcaption", "", caption), shape("svg", { viewBox: `0 0 ${PLOT.width} ${height}` }, ...parts));
}

function histogram(caption, own, column, filters) {
  const values = own.map((scan) => plotted(scan, column)).filter((value) => value !== null);
  const [least, most] = [Math.min, Math.max].map((pick) => values.reduce((one, other) => pick(one, other), 0));
  const width = [5, 10, 20, 25, 50, 100].find((mm) => most - least < mm * (MOST_BINS - 1)) ?? 200;
  const first = Math.floor(least / width);
  const counts = new Array(Math.max(MOST_BINS / 2, Math.floor(most / width) - first + 1)).fill(0);
  for (const value of values) counts[Math.floor(value / width) - first] += 1;
  const step = (PLOT.width - 20) / counts.length;
  const base = PLOT.height - PLOT.foot;
  const parts = counts.flatMap((count, bin) => {
    const [x, low] = [10 + bin * step, (first + bin) * width];
    const height = ((base - PLOT.top) * count) / Math.max(...counts, 1);
    const range = `${column} ${low} ${low + width}`;
    return [shape("text", { x, y: PLOT.height - 3 }, low)].concat(count ? [
      bar({ x, y: base - Math.max(height, 2), width: step - 2, height: Math.max(height, 2) }, `${low} to ${low + width} mm`, { ...filters, range }),
      shape("text", { x: x + step / 2, y: base - height - 3 }, count),
    ] : []);
  });
  const end = shape("text", { x: PLOT.width - 10, y: PLOT.height - 3 }, (first + counts.length) * width);
  return plot(caption, PLOT.height, [...parts, end, shape("path", { d: `M10 ${base}H${PLOT.width - 10}` })]);
}

// A bar to the median, and a line between the quartiles, for each row of a summary table.
function medians(caption, rows, key, measure, most) {
  const x = (mm) => LABEL_WIDTH + (mm / Math.max(most, 1)) * (PLOT.width - LABEL_WIDTH - 30);
  const parts = rows.flatMap((row, number) => {
    const [median, low, high] = ["median", "q1", "q3"].map((part) => row[`${measure}_${part}`]);
    const y = number * ROW_HEIGHT + 3;
    const name = row[key].length > LONGEST_LABEL ? `…${row[key].slice(1 - LONGEST_LABEL)}` : row[key];
    const label = shape("text", { x: LABEL_WIDTH - 5, y: y + 11, class: "end" }, name);
    return median === null ? [label] : [
      label,
      bar({ x: LABEL_WIDTH, y, width: Math.max(x(median) - LABEL_WIDTH, 3), height: 14 }, row[key], { protocol: row.protocol, [key]: row[key] }),
      shape("path", { d: `M${x(low)} ${y + 3}v8m0 -4H${x(high)}m0 -4v8`, class: "quartiles" }),
      shape("text", { x: x(high) + 14, y: y + 11 }, median.toFixed(0)),
    ];
  });
  return plot(caption, rows.length * ROW_HEIGHT + 4, parts);
}
