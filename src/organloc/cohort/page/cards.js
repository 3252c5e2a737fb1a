// Only one page of cards exists at a time, so the cost of a click hardly depends on the number of scans.

const PAGE_SIZE = 60;
const MOST_DOUBTS = 3;
const MARK_KEYS = { a: "accepted", r: "rejected", u: null };
let matching = [];

const cardOf = (scan) => document.querySelector(`.scan[data-index="${scan.index}"]`);

function describe(scan, organ) {
  const error = cell(scan, `${organ}_error_mm`);
  return `${spoken(organ)}: ${cell(scan, `${organ}_status`)}, ${sureness(scan, organ).toFixed(2)}`
    + (error === null ? "" : `, ±${error.toFixed(0)} mm`);
}

function doubtfulOrgans(scan) {
  return about.organs
    .filter((organ) => sureness(scan, organ) < DOUBTFUL_CONFIDENCE || cell(scan, `${organ}_error_mm`) >= DOUBTFUL_ERROR)
    .sort((one, other) => doubt(scan, other) - doubt(scan, one));
}

function linesOf(scan) {
  const line = (className, text) => text && element("p", className, text);
  const levels = cell(scan, "level_top") && `${cell(scan, "level_top")} to ${cell(scan, "level_bottom")}`;
  const contrast = cell(scan, "phase") ?? cell(scan, "contrast")?.replace("none", "unenhanced");
  const facts = [
    cell(scan, "series_description"), cell(scan, "views") && `scouts: ${cell(scan, "views")}`,
    words(scan, "body_range").join(", "), levels, contrast,
  ];
  const truncated = about.organs.filter((organ) => meets(scan, organ, "truncated")).map(spoken);
  const doubts = doubtfulOrgans(scan).filter((organ) => organ !== state.organ).slice(0, MOST_DOUBTS);
  const excess = cell(scan, "audit_excess_mm");
  const verdict = cell(scan, "audit_verdict") && (about.leftOut[scan.index]
    || `${spoken(cell(scan, "audit_protocol"))}: ${cell(scan, "audit_fault") ?? "covered"}, ${excess?.toFixed(0)} mm over`);
  return [
    line("faint", facts.filter(Boolean).join(" · ")),
    line("failed", cell(scan, "error") && withoutFolder(cell(scan, "error"))),
    line("", cell(scan, `${state.organ}_status`) && describe(scan, state.organ)),
    ...doubts.map((organ) => line("doubt", describe(scan, organ))),
    line("doubt", (cell(scan, "L3_confidence") ?? 1) < 0.75 && `levels: ${cell(scan, "L3_confidence").toFixed(2)}`),
    line("faint", truncated.length > 0 && `truncated: ${truncated.join(", ")}`),
    line(cell(scan, "audit_fault") && !about.leftOut[scan.index] ? "failed" : "faint", verdict),
    line("faint", cell(scan, "findings") && `notes: ${words(scan, "findings").map(spoken).join(", ")}`),
  ].filter(Boolean);
}

function markButtons(scan) {
  return [["Accept", "accepted"], ["Reject", "rejected"]].map(([text, own]) => {
    const node = button(text, own, () => mark(scan, markOf(scan) === own ? null : own));
    node.setAttribute("aria-pressed", markOf(scan) === own);
    return node;
  });
}

// The list is not filtered again, so that a scan does not vanish from under the reviewer.
function mark(scan, value) {
  setMark(scan, value);
  const node = cardOf(scan);
  const hadFocus = node?.contains(document.activeElement);
  node?.replaceWith(card(scan));
  if (hadFocus) cardOf(scan).focus();
  if (state.open) showViewer();
}

function card(scan) {
  const pictures = picturesOf(scan);
  const picture = pictures.slices && about.organs.includes(state.organ)
    ? organView(pictures, state.organ, 0)
    : pictures.thumbnail && Object.assign(element("img"), { src: `data:image/webp;base64,${pictures.thumbnail}`, alt: "" });
  const buttons = markButtons(scan);
  for (const each of buttons) each.tabIndex = -1;
  const node = element(
    "article", `scan ${markOf(scan) ?? ""}`,
    picture, element("p", "path", nameOf(scan)), ...linesOf(scan), element("div", "marks", ...buttons),
  );
  node.tabIndex = 0;
  node.dataset.index = scan.index;
  node.onclick = () => getSelection().isCollapsed && go({ open: `${scan.index + 1}` });
  node.onkeydown = (event) => onCardKey(event, scan);
  return node;
}

function onCardKey(event, scan) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const across = getComputedStyle(byId("scans")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  if (step) focusOn(matching[matching.indexOf(scan) + step]);
  else if (event.key === "Enter" || event.key === " ") go({ open: `${scan.index + 1}` });
  else if (event.key.toLowerCase() in MARK_KEYS) mark(scan, MARK_KEYS[event.key.toLowerCase()]);
  else return;
  event.preventDefault();
}

const pageOf = (scan) => `${Math.floor(Math.max(matching.indexOf(scan), 0) / PAGE_SIZE) + 1}`;

function focusOn(scan) {
  if (!scan) return;
  if (!cardOf(scan) && matching.includes(scan)) go({ page: pageOf(scan) }, { replace: true });
  cardOf(scan)?.focus({ preventScroll: true });
  cardOf(scan)?.scrollIntoView({ block: "nearest" });
}

function showCards() {
  const last = Math.max(Math.ceil(matching.length / PAGE_SIZE), 1);
  const page = Math.min(Math.max(Math.floor(Number(state.page)) || 1, 1), last);
  const first = (page - 1) * PAGE_SIZE;
  const shown = matching.slice(first, first + PAGE_SIZE);
  byId("scans").replaceChildren(...shown.map(card));
  for (const pager of document.querySelectorAll(".pager")) {
    pager.querySelector(".position").textContent = shown.length
      ? `${counted(first + 1)} to ${counted(first + shown.length)} of ${counted(matching.length)}`
      : "No scan matches";
    for (const [name, step] of [[".previous", -1], [".next", 1]]) {
      const onclick = () => {
        go({ page: `${page + step}` });
        byId("position").scrollIntoView({ block: "nearest" });
      };
      Object.assign(pager.querySelector(name), { disabled: page + step < 1 || page + step > last, onclick });
    }
  }
  byId("export").textContent = `Export ${counted(matching.length)} as CSV`;
}

function exportMatching() {
  const isReviewed = scans.some(markOf);
  const rows = matching.map((scan) => (isReviewed ? [...scan.cells, markOf(scan)] : scan.cells));
  download("selected-scans.csv", [isReviewed ? [...about.columns, "review"] : about.columns, ...rows]);
}
