// One scan at a time: three views through an organ, with its box and its map.

const VIEWS = [["coronal", "R", "L"], ["sagittal", "A", "P"], ["axial", "R", "L"]];
const FIGURES = { levels: "Levels", audit: "Both ends", plan: "Our plan, the scan and its organs", scouts: "Scouts" };

const openScan = () => scans[Number(state.open) - 1];

// A scan's pictures are one sheet, with a row of three tiles for each organ.
function organView(pictures, organ, column) {
  const row = about.organs.indexOf(organ);
  const tile = about.tile;
  const sheet = (name, opacity) => shape("image", {
    href: pictureAddress(name), x: -column * tile, y: -row * tile, width: 3 * tile, height: about.organs.length * tile, opacity,
  });
  const overlay = shape("g", { class: "overlay", fill: about.colours[row] });
  if (pictures.boxes[row]) {
    const [across, down] = pictures.boxes[row].slice(2 * column);
    const [x, y] = [tile / 2 - across, tile / 2 - down];
    overlay.append(
      sheet(pictures.maps, 0.25),
      shape("rect", { x, y, width: 2 * across, height: 2 * down, stroke: about.colours[row] }),
      shape("text", { x: Math.min(x, tile / 2), y: y - 1.5 }, spoken(organ)),
    );
  }
  const [name, left, right] = VIEWS[column];
  const letters = [[left, 1, tile / 2], [right, tile - 4, tile / 2], [name, 1, tile - 2]];
  const inside = shape("svg", { width: tile, height: tile }, sheet(pictures.slices, 1), overlay);
  inside.append(...letters.map(([text, x, y]) => shape("text", { x, y, fill: "white" }, text)));
  return shape("svg", { viewBox: `0 0 ${tile} ${tile}`, class: "view", role: "img", "aria-label": `${name} view of ${spoken(organ)}` }, inside);
}

function viewedOrgan(scan) {
  const present = about.organs.filter((organ) => meets(scan, organ, "present"));
  return [state.viewed, state.organ, ...doubtfulOrgans(scan), ...present, ...about.organs].find((each) => about.organs.includes(each));
}

function figure(caption, name) {
  const image = Object.assign(element("img"), { src: pictureAddress(name), alt: caption });
  return element("figure", "", image, element("figcaption", "", caption));
}

function showViewer() {
  const scan = openScan();
  const pictures = picturesOf(scan);
  const organ = viewedOrgan(scan);
  const place = matching.indexOf(scan);
  byId("viewer-title").textContent = nameOf(scan);
  byId("viewer-marks").replaceChildren(...markButtons(scan));
  byId("viewer-previous").disabled = place <= 0;
  byId("viewer-next").disabled = place + 1 >= matching.length;
  byId("viewer-lines").replaceChildren(...linesOf(scan), element("p", "faint", withoutFolder(cell(scan, "notes") ?? "")));
  byId("viewer-tools").hidden = !pictures.slices;
  byId("viewer-organs").replaceChildren(...about.organs.map((each) => {
    const node = button(spoken(each), cell(scan, `${each}_status`), () => go({ viewed: each }, { replace: true }));
    node.setAttribute("aria-pressed", each === organ);
    return node;
  }));
  const isAbsent = meets(scan, organ, "absent");
  byId("viewer-organ").textContent = pictures.slices ? describe(scan, organ) + (isAbsent ? ". Shown at its usual height." : "") : "";
  byId("views").replaceChildren(...(pictures.slices ? VIEWS.map((_, column) => organView(pictures, organ, column)) : []));
  byId("figures").replaceChildren(...Object.entries(pictures.figures).map(([kind, name]) => figure(FIGURES[kind], name)));
  byId("details").querySelector("table").replaceChildren(...about.columns.filter((name) => cell(scan, name) !== null)
    .map((name) => element("tr", "", element("th", "", name), element("td", "", `${cell(scan, name)}`))));
  if (!byId("details").open) byId("details").showModal();
  if (!byId("details").contains(document.activeElement) || document.activeElement.disabled) byId("viewer-close").focus({ preventScroll: true });
}

function stepScan(step) {
  const scan = matching[matching.indexOf(openScan()) + step];
  if (scan) go({ open: `${scan.index + 1}`, page: pageOf(scan) }, { replace: true });
}

function closeViewer() {
  const scan = openScan();
  go({ open: "", viewed: "" });
  if (!state.view) focusOn(scan);
}

function onViewerKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const organStep = { arrowup: -1, arrowdown: 1 }[key];
  if (key === "arrowleft" || key === "arrowright") stepScan(key === "arrowleft" ? -1 : 1);
  else if (organStep) {
    const row = about.organs.indexOf(viewedOrgan(openScan())) + organStep;
    go({ viewed: about.organs.at(row % about.organs.length) }, { replace: true });
  } else if (key === "o") byId("overlay").click();
  else if (key === "escape") closeViewer();
  else if (key in MARK_KEYS) mark(openScan(), MARK_KEYS[key]);
  else return;
  event.preventDefault();
}

function buildViewer() {
  byId("details").onkeydown = onViewerKey;
  byId("details").onclose = () => state.open && !byId("details").open && closeViewer();
  byId("viewer-close").onclick = closeViewer;
  byId("viewer-previous").onclick = () => stepScan(-1);
  byId("viewer-next").onclick = () => stepScan(1);
  byId("overlay").onchange = () => byId("views").classList.toggle("bare", !byId("overlay").checked);
}
