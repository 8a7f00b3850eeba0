// Joins the parts, and chooses where the page opens.

const ZOOM_STEP = 1.4;
const PAN_STEP = 80;

const scene = JSON.parse(byId("scene").textContent);
const geometry = geometryOf(scene);
const drawing = new Drawing(geometry);
const minimap = new Minimap(geometry, (y) => camera.moveTo(middleOfRowsNear(y), y));
const camera = new Camera(byId("stage"), geometry.box, { onMove: redraw, onClick: pick });
const search = new Search(geometry.vertices, scene.report.warnings, { onMatches: highlight, onGo: goTo });
const panel = new Panel(scene.report, geometry, { onGo: goTo, onBack: reset, onSearch: (text) => search.find(text) });

function redraw() {
  drawing.draw(camera);
  minimap.draw(camera);
}

function highlight(matches) {
  drawing.mark("match", matches);
  markMatches(minimap.outline, matches);
}

function select(vertex) {
  drawing.mark("selected", vertex ? [vertex, ...vertex.inputs, ...vertex.outputs] : []);
  panel.show(vertex);
}

function goTo(vertex) {
  select(vertex);
  camera.moveTo(vertex.x, vertex.y, camera.scale < READABLE_SCALE ? 1 : camera.scale);
}

/** From too far to read, a click near a node also zooms in on it. */
function pick({ x, y }) {
  const isFar = camera.scale < MIN_TEXT_SCALE;
  const reach = isFar ? 12 / camera.scale : 0;
  const near = geometry.vertices.filter(({ box }) => overlap(box, boxAround(x, y, reach, reach)));
  const [nearest] = near.sort((a, b) => Math.hypot(a.x - x, a.y - y) - Math.hypot(b.x - x, b.y - y));
  const crossing = geometry.crossings.find(({ box }) => overlap(box, boxAround(x, y, 0, 0)));
  if (nearest && isFar) goTo(nearest);
  else select(nearest ?? crossing?.wire.source ?? null);
}

function reset() {
  search.find("");
  select(null);
}

/** The x that puts the nodes around the height `y` in sight: all if they fit, or else the middle one. */
function middleOfRowsNear(y) {
  const reach = Math.max(camera.height / camera.scale / 2, PITCH.row);
  const columns = geometry.vertices.filter((vertex) => Math.abs(vertex.y - y) < reach).map((vertex) => vertex.x);
  if (!columns.length) return camera.x;
  const [left, right] = [columns.sort((a, b) => a - b)[0], columns.at(-1)];
  return right - left + NODE.width <= camera.width / camera.scale ? (left + right) / 2 : columns[columns.length >> 1];
}

/** All of a small graph. Of a large one, the node that keeps the most off the NPU, or else the body's start. */
function openAtInterest() {
  if (camera.fittingScale >= READABLE_SCALE) return camera.fit();
  const blocker = scene.report.blockers.find((each) => each.macs_gained);
  const [start] = geometry.regions.find((region) => region.kind === "npu_body").members;
  const focus = blocker ? panel.nodes.get(blocker.name) : start;
  const [reachX, reachY] = [camera.width / 2 - NODE.width, camera.height / 2 - MARGIN];
  const y = Math.max(Math.min(focus.y, geometry.box.bottom - reachY), geometry.box.top + reachY);
  camera.moveTo(clamp(middleOfRowsNear(y), focus.x - reachX, focus.x + reachX), y, 1);
}

const KEYS = {
  "/": () => byId("search").select(),
  "+": () => camera.zoomBy(ZOOM_STEP),
  "=": () => camera.zoomBy(ZOOM_STEP),
  "-": () => camera.zoomBy(1 / ZOOM_STEP),
  0: () => camera.fit(),
  ArrowLeft: () => camera.panBy(-PAN_STEP, 0),
  ArrowRight: () => camera.panBy(PAN_STEP, 0),
  ArrowUp: () => camera.panBy(0, -PAN_STEP),
  ArrowDown: () => camera.panBy(0, PAN_STEP),
  Escape: reset,
};

document.addEventListener("keydown", (event) => {
  const isTyping = event.target === byId("search") && event.key !== "Escape";
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});
for (const [id, key] of Object.entries({ "zoom-in": "+", "zoom-out": "-", fit: "0" })) {
  byId(id).addEventListener("click", KEYS[key]);
}

document.title = `${scene.title} · npumake view`;
byId("title").textContent = scene.title;
byId("target").textContent = scene.report.target;
openAtInterest();
redraw();
