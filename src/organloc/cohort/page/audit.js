// The scan-range report. Its tables are worked out in audit_summary.py.

const ENDS = ["superior", "inferior"];
const WORST_SHOWN = 4;

const fixed = (value, digits) => (Number(value.toFixed(digits)) + 0).toFixed(digits); // never -0
const spread = (measure, digits = 0) => (row) => {
  if (row[`${measure}_median`] === null) return "–";
  const [median, low, high] = ["median", "q1", "q3"].map((part) => fixed(row[`${measure}_${part}`], digits));
  return `${median} (${low} to ${high})`;
};
const PROTOCOL = { Protocol: (row) => spoken(row.protocol) };
const RANGES = {
  Scans: (row) => counted(row.scans),
  "Cut short": (row) => `${row.cut_short}\u00a0(${row.cut_short_percent.toFixed(0)}%)`,
  "Margin missed": (row) => row.margin_missed,
  "Excess above, mm": spread("superior_excess_mm"),
  "Excess below, mm": spread("inferior_excess_mm"),
};
const DOSES = {
  "Water-equivalent diameter, mm": spread("diameter_mm"),
  "SSDE, mGy": spread("ssde_mgy", 1),
  "Cut by the field of view": (row) => row.size_truncated,
  "Excess DLP, mGy cm": spread("excess_dlp_mgy_cm"),
};
const CENTRING = {
  Scanner: (row) => row.scanner,
  Scans: RANGES.Scans,
  "To the left, mm": spread("left_mm"),
  "To the back, mm": spread("back_mm"),
  "Over 20 mm off": (row) => `${row.off_centre_percent.toFixed(0)}%`,
};

function summaryTable(name, headings) {
  const rows = about.summary.audit[name];
  const line = (tag, cells) => element("tr", "", ...cells.map((text) => element(tag, "", text)));
  const body = rows.map((row) => line("td", Object.values(headings).map((of) => of(row))));
  const save = () => download(`${name.replace("_", "-")}.csv`, [Object.keys(rows[0]), ...rows.map(Object.values)]);
  const table = element("table", "", element("thead", "", line("th", Object.keys(headings))), element("tbody", "", ...body));
  return element("div", "table", table, button("Export as CSV", "save", save));
}

const section = (title, ...parts) => element("section", "", element("h2", "", title), ...parts);
const paragraph = (text) => element("p", "", text);
const side = (end) => (end === "superior" ? "above" : "below");

function comparison(name, key) {
  const rows = about.summary.audit[name];
  const most = Math.max(...rows.flatMap((row) => ENDS.map((end) => row[`${end}_excess_mm_q3`] ?? 0)));
  const plots = about.summary.audit.by_protocol.flatMap(({ protocol }) => {
    const own = rows.filter((row) => row.protocol === protocol);
    return ENDS.map((end) => medians(`${spoken(protocol)}: excess ${side(end)}, mm`, own, key, `${end}_excess_mm`, most));
  });
  const heading = key[0].toUpperCase() + key.slice(1);
  return section(`By ${key}`, summaryTable(name, { ...PROTOCOL, [heading]: (row) => row[key], ...RANGES }), element("div", "plots", ...plots));
}

function worstCases(title, own) {
  const figures = own.slice(0, WORST_SHOWN).map((scan) => {
    const name = picturesOf(scan).figures.audit;
    const facts = [spoken(cell(scan, "audit_protocol")), cell(scan, "scanner"), cell(scan, "study_month"), nameOf(scan).slice(-48)];
    const node = name ? figure(facts.filter(Boolean).join(" · "), name) : paragraph(nameOf(scan));
    return Object.assign(node, { onclick: () => go({ open: `${scan.index + 1}` }) });
  });
  return own.length > 0 && section(title, element("div", "worst", ...figures));
}

function method(own) {
  const { method: kind, digest, bundled, patients } = about.model;
  const tolerances = own.flatMap((scan) => ENDS.map((end) => cell(scan, `audit_${end}_tolerance_mm`))).sort((a, b) => a - b);
  const errors = own.flatMap((scan) => about.organs.map((organ) => cell(scan, `${organ}_error_mm`))).filter((mm) => mm !== null);
  const used = about.summary.audit.by_protocol.map(({ protocol }) => `${spoken(protocol)} (${about.protocols[protocol]})`);
  return section(
    "Method",
    paragraph(`The target is the box round a protocol's organs, with its margins: ${used.join("; ")}. The excess is the imaged `
      + "length beyond it. A scan is cut short if it ends inside an organ, or lacks slices there. Each acquisition counts once, "
      + "by its longest reconstruction. Cells give the median and the quartiles; an end that cuts an organ is left out of them."),
    paragraph(`Organs were found by organloc ${about.release}, with ${bundled ? "its own" : "a site's"} ${kind} (${digest})`
      + `${patients ? `, whose errors were calibrated on ${patients} patients that it had not seen` : ""}. `
      + (errors.length ? `It expects a wall in these scans to be ${(errors.reduce((a, b) => a + b) / errors.length).toFixed(1)} mm off on average. ` : "")
      + `A margin counts as missed only beyond a tolerance of at least twice the error expected at that wall; its median here is `
      + `${tolerances[tolerances.length >> 1]?.toFixed(0)} mm. No person has checked the organs.`),
    paragraph("The water-equivalent diameter follows AAPM report 220, without the table, and the size-specific dose estimate "
      + "(SSDE) report 204, for the header's phantom. Where the field of view cuts the body, the diameter is too small and the SSDE too high."
      + " The excess "
      + "dose-length product (DLP) sums each slice's CTDIvol. Helical over-ranging is not in the images, so the irradiated "
      + "length and its dose are larger than these figures."),
    element("p", "signature", element("span", "", "Reviewed by"), element("span", "", "Date")),
  );
}

function buildReport() {
  const audit = about.summary.audit;
  const own = scans.filter((scan) => about.leftOut[scan.index] === "");
  const months = [...new Set(own.map((scan) => cell(scan, "study_month")))].filter(Boolean).sort();
  const listed = (counts, wording) => Object.entries(counts).map(([name, count]) => wording(name, counted(count))).join("; ");
  const head = section(
    `Scan ranges${months.length ? `, ${[...new Set([months[0], months.at(-1)])].join(" to ")}` : ""}`,
    paragraph(`${counted(audit.counted)} acquisitions in ${about.summary.folder}. `
      + `Protocol chosen by ${listed(audit.chosen_by, (by, count) => `${by}: ${count}`) || "nothing"}.`),
    paragraph(`Left out: ${listed(audit.left_out, (reason, count) => `${count} (${reason})`) || "none"}.`),
    button("Print", "save", () => print()),
  );
  if (!own.length) return byId("report").replaceChildren(head);
  const histograms = audit.by_protocol.flatMap(({ protocol }) => ENDS.map((end) => histogram(
    `${spoken(protocol)}: scans by excess ${side(end)}, mm`,
    own.filter((scan) => cell(scan, "audit_protocol") === protocol), `audit_${end}_excess_mm`, { protocol },
  )));
  const offsets = [["x", "left"], ["y", "back"]].map(([axis, way]) => histogram(`Scans by offset to the ${way}, mm`, own, `off_centre_${axis}`, {}));
  const byExcess = [...own].sort((one, other) => cell(other, "audit_excess_mm") - cell(one, "audit_excess_mm"));
  const byFault = (isMargin) => byExcess.filter((scan) => cell(scan, "audit_fault") && (cell(scan, "audit_fault") === "margin missed") === isMargin);
  return byId("report").replaceChildren(...[
    head,
    section("By protocol", summaryTable("by_protocol", { ...PROTOCOL, ...RANGES }), element("div", "plots", ...histograms)),
    comparison("by_scanner", "scanner"),
    comparison("by_month", "month"),
    section("Size and dose", summaryTable("by_protocol", { ...PROTOCOL, ...DOSES })),
    audit.centring.length
      ? section("Centring", summaryTable("centring", CENTRING), element("div", "plots", ...offsets))
      : section("Centring", paragraph("No header gives the centre of rotation.")),
    worstCases("Most excess", byExcess),
    worstCases("Fell short", [...byFault(false), ...byFault(true)]),
    method(own),
  ].filter(Boolean));
}
