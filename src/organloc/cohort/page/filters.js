// What is shown lives in the address, so a reload, the back button and a link all keep it.

const DEFAULTS = { show: "CT volumes", sort: "most doubtful first", page: "1" };
const DOUBTFUL_CONFIDENCE = 0.9;
const DOUBTFUL_ERROR = 6; // mm
const ERROR_PER_DOUBT = 40; // mm that count as much as no confidence at all
let state = {};

const isOk = (kind) => (scan) => cell(scan, "kind") === kind && !cell(scan, "error");
const SHOWN = {
  "CT volumes": isOk("ct"),
  scouts: isOk("scout"),
  "all rows": () => true,
  "with notes": (scan) => cell(scan, "notes"),
  failed: (scan) => cell(scan, "error"),
};
const chosenOrgans = () => (about.organs.includes(state.organ) ? [state.organ] : about.organs);
const SORT_KEYS = {
  "most doubtful first": (scan) => -Math.max(...chosenOrgans().map((organ) => doubt(scan, organ))),
  "by path": (scan) => scan.index,
  ...(about.summary.audit && { "most over-scan first": (scan) => -(cell(scan, "audit_excess_mm") ?? -1) }),
};
// Filters that offer the values which the rows have.
const FACETS = {
  region: (scan) => words(scan, "body_range"),
  contrast: (scan) => [cell(scan, "contrast"), cell(scan, "phase")],
  scanner: (scan) => [cell(scan, "scanner") ?? "unknown"],
  protocol: (scan) => [cell(scan, "audit_protocol")],
  verdict: (scan) => [cell(scan, "audit_verdict"), cell(scan, "audit_fault")],
  finding: (scan) => words(scan, "findings"),
};
const TESTS = {
  ...Object.fromEntries(Object.entries(FACETS).map(([key, of]) => [key, (scan, value) => of(scan).includes(value)])),
  show: (scan, name) => (SHOWN[name] ?? SHOWN["all rows"])(scan),
  status: (scan, status) => !state.organ || meets(scan, state.organ, status),
  kept: (scan, text) => JSON.parse(text).every(([organ, status]) => meets(scan, organ, status)),
  top: holdsLevel,
  bottom: holdsLevel,
  review: (scan, mark) => (markOf(scan) ?? "not reviewed") === mark,
  search: mentions,
  // The bars of the report set the rest.
  month: (scan, month) => (cell(scan, "study_month") ?? "unknown") === month,
  counted: (scan) => about.leftOut[scan.index] === "",
  range: (scan, text) => {
    const [column, low, high] = text.split(" ");
    const value = plotted(scan, column);
    return value !== null && value >= Number(low) && value < Number(high);
  },
};

function sureness(scan, organ) {
  const confidence = cell(scan, `${organ}_confidence`) ?? 1;
  return Math.max(confidence, 1 - confidence);
}

const doubt = (scan, organ) => 1 - sureness(scan, organ) + (cell(scan, `${organ}_error_mm`) ?? 0) / ERROR_PER_DOUBT;

function meets(scan, organ, status) {
  const actual = cell(scan, `${organ}_status`);
  return status === "present" ? actual === "complete" || actual === "truncated" : actual === status;
}

function holdsLevel(scan, level) {
  const [top, own, bottom] = [cell(scan, "level_top"), level, cell(scan, "level_bottom")].map((name) => about.levels.indexOf(name));
  return top >= 0 && top <= own && own <= bottom;
}

function mentions(scan, text) {
  const searched = ["series_uid", "study_uid", "series_description", "protocol_name", "body_range", "findings", "notes", "error"];
  scan.text ??= withoutFolder([nameOf(scan), ...searched.map((name) => cell(scan, name) ?? "")].join(" ")).toLowerCase();
  return text.toLowerCase().split(/\s+/).every((word) => scan.text.includes(word));
}

function matchingScans() {
  const tests = Object.entries(TESTS).filter(([key]) => state[key]);
  const found = scans.filter((scan) => tests.every(([key, test]) => test(scan, state[key])));
  const sortKey = SORT_KEYS[state.sort] ?? SORT_KEYS[DEFAULTS.sort];
  for (const scan of found) scan.key = sortKey(scan);
  return found.sort((one, other) => one.key - other.key || one.index - other.index);
}

function readState() {
  state = { ...DEFAULTS, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

function go(changes, { replace = false } = {}) {
  const entries = Object.entries({ ...state, ...changes }).filter(([key, value]) => value && value !== DEFAULTS[key]);
  history[replace ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(entries)}`);
  render();
}

const cleared = () => Object.fromEntries(Object.keys(state).map((key) => [key, ""]));

function buildControls() {
  const offer = (id, values, any) => {
    byId(id).append(...(any ? [new Option(any, "")] : []), ...values.map((value) => new Option(spoken(value), value)));
    byId(id).parentNode.hidden = values.every((value) => value === "unknown");
  };
  offer("show", Object.keys(SHOWN));
  offer("sort", Object.keys(SORT_KEYS));
  offer("organ", about.organs, "any");
  offer("status", ["complete", "truncated", "present", "absent"], "in any state");
  offer("review", ["not reviewed", "accepted", "rejected"], "any");
  for (const id of ["top", "bottom"]) offer(id, scans.some((scan) => cell(scan, "level_top")) ? about.levels : [], "any");
  for (const [id, of] of Object.entries(FACETS)) offer(id, [...new Set(scans.flatMap(of))].filter(Boolean).sort(), "any");
  byId("controls").oninput = ({ target }) =>
    go({ [target.id]: target.value, page: "" }, { replace: target.id === "search" && Boolean(state.search) });
  byId("controls").onsubmit = (event) => event.preventDefault();
  byId("keep").onclick = () =>
    go({ kept: JSON.stringify([...JSON.parse(state.kept ?? "[]"), [state.organ, state.status]]), organ: "", status: "" });
}

function showControls() {
  for (const control of byId("controls").querySelectorAll("select, input")) {
    if (control.value !== (state[control.id] ?? "")) control.value = state[control.id] ?? "";
  }
  byId("status").disabled = !state.organ;
  byId("keep").disabled = !(state.organ && state.status);
  const kept = JSON.parse(state.kept ?? "[]");
  const chip = (text, changes) => button(`${text} ×`, "chip", () => go({ ...changes, page: "" }));
  const [column, low, high] = state.range?.split(" ") ?? [];
  byId("kept").replaceChildren(...[
    ...kept.map((own) => chip(spoken(own.join(" ")), { kept: kept.length > 1 && JSON.stringify(kept.filter((each) => each !== own)) })),
    state.counted && chip("counted in the report", { counted: "" }),
    state.month && chip(state.month, { month: "" }),
    state.range && chip(`${spoken(column.replace("audit_", ""))} from ${low} to ${high}`, { range: "" }),
  ].filter(Boolean));
}
