// Draws the graph. Only what is in sight is in the document, so a frame costs little however large the graph is.

const MAX_DETAILED_NODES = 300;
const MIN_DETAILED_SCALE = 0.25;
const MIN_TEXT_SCALE = 0.55;

class Drawing {
  #elements = new Map();
  #shown = new Set();
  #marks = { selected: new Set(), match: new Set() };

  constructor(geometry) {
    this.geometry = geometry;
    this.layers = { wires: svg("g"), labels: svg("g"), vertices: svg("g") };
    this.outline = outlineOf(geometry.vertices);
    this.outline.prepend(svg("path", { class: "wire", d: geometry.wires.map(({ sketch }) => sketch).join("") }));
    byId("world").append(this.outline, ...Object.values(this.layers));
    this.regions = geometry.regions.map((region) => [
      region,
      html("div", { class: `region ${region.kind}` }, html("b", {}, region.title)),
    ]);
    byId("regions").append(...this.regions.map(([, element]) => element));
  }

  draw({ box, scale, height }) {
    byId("world").setAttribute("transform", `matrix(${scale} 0 0 ${scale} ${-box.left * scale} ${-box.top * scale})`);
    byId("graph").classList.toggle("far", scale < MIN_TEXT_SCALE);
    for (const [region, { style }] of this.regions) {
      const [top, bottom] = [region.top, region.bottom].map((y) => clamp((y - box.top) * scale, -1, height));
      Object.assign(style, { top: `${top}px`, height: `${bottom - top}px`, display: bottom > top ? "" : "none" });
    }
    const inSight = (each) => overlap(each.box, box);
    const vertices = this.geometry.vertices.filter(inSight);
    const isDetailed = scale >= MIN_DETAILED_SCALE && vertices.length <= MAX_DETAILED_NODES;
    this.outline.style.display = isDetailed ? "none" : "";
    const lines = [this.geometry.wires, this.geometry.looseEnds].flatMap((each) => each.filter(inSight));
    this.#show(new Set(isDetailed ? [...vertices, ...lines] : []));
  }

  /** Gives the class `name` to these vertices and wires, and takes it from all others. */
  mark(name, items) {
    this.#marks[name] = new Set(items);
    for (const item of this.#shown) this.#applyMarks(item);
    if (name === "match") markMatches(this.outline, items);
  }

  #show(items) {
    for (const item of this.#shown) {
      if (!items.has(item)) for (const element of Object.values(this.#elements.get(item))) element.remove();
    }
    for (const item of items) {
      if (this.#shown.has(item)) continue;
      if (!this.#elements.has(item)) this.#elements.set(item, elementsOf(item));
      for (const [layer, element] of Object.entries(this.#elements.get(item))) this.layers[layer].append(element);
      this.#applyMarks(item);
    }
    this.#shown = items;
  }

  #applyMarks(item) {
    const { vertices, wires } = this.#elements.get(item);
    const { classList } = vertices ?? wires;
    for (const [name, marked] of Object.entries(this.#marks)) classList.toggle(name, marked.has(item.wire ?? item));
  }
}

/** By layer, for a vertex, a wire or a loose end. */
function elementsOf(item) {
  if (item.wire) return { wires: svg("path", { class: "wire loose", d: item.path }, svg("title", {}, item.wire.name)) };
  return item.path ? wireElements(item) : vertexElements(item);
}

function vertexElements(vertex) {
  const { x, y, kind, name, op, precision } = vertex;
  const [first, second] = kind === "port" ? [name, op] : [precision ? `${op} · ${precision}` : op, name];
  const element = svg(
    "g",
    { class: `vertex ${kind}`, "aria-label": name },
    svg("path", { d: shapeOf(vertex) }, svg("title", {}, `${name} (${op})`)),
    headline(`${kind === "unsupported" ? "× " : ""}${ending(first, 20)}`, x, y - 2),
    svg("text", { class: "name", x, y: y + 12 }, ending(second, 21)),
  );
  return { vertices: element };
}

/** Long ones are squeezed to the node's width. */
function headline(text, x, y) {
  const squeeze = text.length > 14 ? { textLength: NODE.width - 14, lengthAdjust: "spacingAndGlyphs" } : {};
  return svg("text", { class: text.length > 10 ? "op long" : "op", x, y, ...squeeze }, text);
}

function wireElements({ path, source, label, labelAt: [x, y] }) {
  const [width, height] = [label.length * LABEL.letter + 4, LABEL.height];
  return {
    wires: svg("path", { class: "wire", d: path }),
    labels: svg(
      "g",
      { class: `label ${source.region?.kind ?? source.segment}` },
      svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 3 }),
      svg("text", { x, y: y + 3.5 }, label),
    ),
  };
}

/** All the vertices, as one path of plain boxes for each kind. */
function outlineOf(vertices) {
  const kinds = ["port", "spare", "npu", "unsupported"].map((kind) =>
    svg("g", { class: kind }, svg("path", { d: boxesOf(vertices.filter((vertex) => vertex.kind === kind)) })),
  );
  return svg("g", { class: "outline" }, kinds, svg("path", { class: "matches" }));
}

const boxesOf = (vertices) =>
  vertices.map(({ box }) => `M${box.left} ${box.top}H${box.right}V${box.bottom}H${box.left}Z`).join("");

const markMatches = (outline, vertices) => outline.querySelector(".matches").setAttribute("d", boxesOf(vertices));
