// Drawing the page from its address. What has not changed is left as it is, so the focus stays.

const drawn = {};

function hasChanged(part, keys) {
  const before = drawn[part];
  drawn[part] = JSON.stringify(keys.map((key) => state[key]));
  return drawn[part] !== before;
}

function render() {
  readState();
  const filters = [...Object.keys(TESTS), "organ", "sort"];
  if (hasChanged("matching", filters)) matching = matchingScans();
  if (hasChanged("cards", [...filters, "page"])) showCards();
  showControls();
  const isReport = state.view === "report" && Boolean(about.summary.audit);
  byId("report").hidden = !isReport;
  byId("list").hidden = isReport;
  byId("to-report").setAttribute("aria-pressed", isReport);
  byId("to-scans").setAttribute("aria-pressed", !isReport);
  if (hasChanged("view", ["view"])) scrollTo(0, 0);
  if (openScan()) showViewer();
  else byId("details").close();
}

function showSummary() {
  const { folder, rows, failed, skipped } = about.summary;
  byId("summary").replaceChildren(`${folder}: ${counted(rows)} rows, of which `, failed
    ? button(`${counted(failed)} failed`, "failed", () => go({ ...cleared(), show: "failed" }))
    : "0 failed", ".");
  const skips = Object.entries(skipped).map(([reason, count]) => `${reason} (${counted(count)})`);
  byId("skipped").hidden = !skips.length;
  byId("skipped").querySelector("summary").textContent = `Skipped: ${skips.join("; ")}`;
  byId("skipped").querySelector("ul").append(...about.skipped.map(([reason, path]) => element("li", "", `${withoutFolder(path)}: ${reason}`)));
}

if (!scans.some(SHOWN[DEFAULTS.show])) DEFAULTS.show = "all rows";
loadMarks();
showSummary();
buildControls();
buildViewer();
byId("filters").open = innerWidth > 700;
byId("tabs").hidden = !about.summary.audit;
byId("to-scans").onclick = () => go({ view: "" });
byId("to-report").onclick = () => go({ view: "report" });
byId("export").onclick = exportMatching;
onpopstate = onhashchange = render;
// With an audit, the report is what prints, so its pictures must be loaded by then.
if (about.summary.audit) buildReport();
document.body.classList.toggle("audited", Boolean(about.summary.audit));
render();
