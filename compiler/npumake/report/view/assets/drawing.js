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
    const { wires, looseEnds, crossings } = this.geometry;
    const lines = [wires, looseEnds, crossings].flatMap((each) => each.filter(inSight));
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

/** By layer, for a vertex, a wire, a loose end or a crossing. */
function elementsOf(item) {
  if (item.wire && !item.path) return crossingElements(item);
  if (item.wire) return { wires: svg("path", { class: "wire loose", d: item.path }, svg("title", {}, item.wire.name)) };
  return item.path ? wireElements(item) : vertexElements(item);
}

function vertexElements(vertex) {
  const { x, y, kind, name, shortName, op, precision, inputs } = vertex;
  const mark = kind === "unsupported" ? "× " : "";
  const operator = `${mark}${ending(op, NAME_LETTERS)}${precision ? ` · ${precision}` : ""}`;
  // An output may be far from the label at the start of its wire.
  const side = `${op} ${inputs[0]?.label ?? ""}`.trim();
  const [first, second] = kind === "port" ? [shortName, side] : [operator, shortName];
  const element = svg(
    "g",
    { class: `vertex ${kind}`, "aria-label": name },
    svg("path", { d: shapeOf(vertex) }, svg("title", {}, `${name} (${op})`)),
    headline(first, x, y - 2),
    svg("text", { class: "name", x, y: y + 12, ...squeezed(second, NAME_LETTERS) }, second),
  );
  return { vertices: element };
}

/** A wire's name and shape, on the line between two regions. */
function crossingElements({ wire: { name, label }, shortName, x, y, box }) {
  const element = svg(
    "g",
    { class: "crossing" },
    svg("rect", { x: box.left, y: box.top, ...CROSSING, rx: 3 }, svg("title", {}, name)),
    svg("text", { x, y: y - 2.5 }, shortName),
    svg("text", { class: "shape", x, y: y + 9.5, ...squeezed(label, NAME_LETTERS) }, label),
  );
  return { vertices: element };
}

/** The attributes that narrow a text of more than `letters` to a node's width. */
const squeezed = (text, letters) =>
  text.length > letters ? { textLength: NODE.width - 14, lengthAdjust: "spacingAndGlyphs" } : {};

const headline = (text, x, y) =>
  svg("text", { class: text.length > 10 ? "op long" : "op", x, y, ...squeezed(text, 14) }, text);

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
