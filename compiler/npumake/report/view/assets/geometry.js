// Turns the scene's rows and columns into boxes and paths, in pixels at a scale of 1.

const NODE = { width: 136, height: 38 };
const PITCH = { column: 152, row: 76 };
const CROSSING = { width: 144, height: 30 };
const NAME_LETTERS = 21;
const LABEL = { height: 13, letter: 6.1 };

function geometryOf({ vertices, tensors, report }) {
  for (const vertex of vertices) {
    const [x, y] = [vertex.column * PITCH.column, vertex.row * PITCH.row];
    Object.assign(vertex, { x, y, kind: kindOf(vertex), box: boxAround(x, y, NODE.width, NODE.height) });
    vertex.inputs = vertex.inputs.map((index) => tensors[index]);
    vertex.outputs = vertex.outputs.map((index) => tensors[index]);
  }
  const wires = tensors.filter((tensor) => tensor.targets);
  for (const wire of wires) {
    wire.source = vertices[wire.source];
    wire.targets = wire.targets.map((index) => vertices[index]);
  }
  for (const vertex of vertices) spreadArrivals(vertex);
  wires.forEach(route);
  const regions = report.segments.map(({ name, kind, title }) => {
    const members = vertices.filter((vertex) => vertex.segment === name);
    for (const vertex of members) vertex.region = { kind, title };
    const { top, bottom } = union(members.map((vertex) => vertex.box));
    // The line under the inputs passes below their labels.
    const above = (PITCH.row - NODE.height) / 3;
    return { name, kind, title, members, top: top - above, bottom: bottom + 2 * above };
  });
  const crossings = regions.slice(1).flatMap((region, index) => {
    // The layout leaves a row free between two regions.
    const row = region.members.reduce((least, vertex) => Math.min(least, vertex.row), Infinity) - 1;
    region.top = regions[index].bottom = row * PITCH.row;
    return crossingsOf(wires, row);
  });
  const named = [...vertices, ...crossings];
  const short = shortNames(named.map(({ name }) => name), NAME_LETTERS);
  for (const each of named) each.shortName = short.get(each.name);
  const looseEnds = wires.flatMap((wire) => wire.looseEnds);
  const box = union([...vertices, ...wires].map((each) => each.box));
  return { vertices, wires, looseEnds, crossings, regions, box };
}

/** Where wires pass through a row. */
function crossingsOf(wires, row) {
  return wires.flatMap((wire) => {
    const column = wire.trunk[row - wire.source.row - 1];
    if (column === undefined) return [];
    const [x, y] = [column * PITCH.column, row * PITCH.row];
    return { wire, name: wire.name, x, y, box: boxAround(x, y, CROSSING.width, CROSSING.height) };
  });
}

function kindOf({ device, supported }) {
  if (!device) return "port";
  if (!supported) return "unsupported";
  return device === "npu" ? "npu" : "spare";
}

function boxAround(x, y, width, height) {
  return { left: x - width / 2, right: x + width / 2, top: y - height / 2, bottom: y + height / 2 };
}

function union(boxes) {
  const all = { left: Infinity, right: -Infinity, top: Infinity, bottom: -Infinity };
  for (const box of boxes) {
    for (const side of ["left", "top"]) all[side] = Math.min(all[side], box[side]);
    for (const side of ["right", "bottom"]) all[side] = Math.max(all[side], box[side]);
  }
  return all;
}

const overlap = (a, b) => a.left <= b.right && b.left <= a.right && a.top <= b.bottom && b.top <= a.bottom;

/** A vertex's outline: corners cut for what is unsupported, and round for the rest. */
function shapeOf({ box: { left, right, top, bottom }, kind }) {
  const r = { port: NODE.height / 2, unsupported: 9 }[kind] ?? 7;
  const corner = kind === "unsupported" ? "L" : `A${r} ${r} 0 0 1 `;
  return (
    `M${left + r} ${top}H${right - r}${corner}${right} ${top + r}V${bottom - r}${corner}${right - r} ${bottom}` +
    `H${left + r}${corner}${left} ${bottom - r}V${top + r}${corner}${left + r} ${top}Z`
  );
}

/** Where a wire leaves the row above `target`, or its source if it has no trunk. */
function branchPoint({ source, trunk }, target) {
  const passed = Math.min(target.row - source.row - 1, trunk.length);
  return [passed ? trunk[passed - 1] * PITCH.column : source.x, source.box.bottom + passed * PITCH.row];
}

/** Gives each wire into `vertex` a place of its own on the top side, in an order that spares crossings. */
function spreadArrivals(vertex) {
  const wires = [...new Set(vertex.inputs)].filter((tensor) => tensor.source);
  wires.sort((a, b) => branchPoint(a, vertex)[0] - branchPoint(b, vertex)[0]);
  const step = Math.min(28, (NODE.width - 30) / wires.length);
  vertex.arrivals = new Map(wires.map((wire, index) => [wire, vertex.x + (index - (wires.length - 1) / 2) * step]));
}

const isRouted = ({ source, trunk }, target) => target.row - source.row - 1 <= trunk.length;

const arrowTo = ([x, y]) => `V${y}m-3.5 -5l3.5 5l3.5 -5`;

/** A wire with no trunk to a distant target is drawn as its two loose ends: long slanting lines make frames slow. */
function route(wire) {
  const { source, targets, trunk } = wire;
  const curve = ([x0, y0], [x1, y1]) => `C${x0} ${(y0 + y1) / 2} ${x1} ${(y0 + y1) / 2} ${x1} ${y1}`;
  const start = [source.x, source.box.bottom];
  const bends = trunk.map((column, index) => [column * PITCH.column, source.box.top + (index + 1) * PITCH.row]);
  const ends = targets.map((target) => [target.arrivals.get(wire), target.box.top - 1]);
  // From far away, straight lines look the same as curves and are quicker to draw.
  wire.path = wire.sketch = `M${start}`;
  const extend = (exact, straight = exact) => {
    wire.path += exact;
    wire.sketch += straight;
  };
  bends.forEach(([x, y], index) => {
    const above = [(bends[index - 1] ?? start)[0], y - PITCH.row + NODE.height];
    if (x !== above[0]) extend(`V${above[1]}${curve(above, [x, y])}`, `V${above[1]}L${x} ${y}`);
  });
  extend(`V${source.box.bottom + trunk.length * PITCH.row}`);
  const points = [start, ...bends];
  wire.looseEnds = [];
  targets.forEach((target, index) => {
    const [from, [x, y]] = [branchPoint(wire, target), ends[index]];
    if (!isRouted(wire, target)) return wire.looseEnds.push(looseEnd(wire, x, y - 14, arrowTo([x, y])));
    extend(`M${from}${curve(from, [x, y - 5])}${arrowTo([x, y])}`, `M${from}L${x} ${y}`);
    points.push([x, y]);
  });
  if (wire.looseEnds.length) wire.looseEnds.push(looseEnd(wire, source.box.right - 14, start[1] + 14, `V${start[1]}`));
  // The labels of a node with several outputs move out along their wires, to keep apart.
  const toward = source.outputs.length > 1 ? (points[1] ?? start)[0] : source.x;
  wire.labelAt = [source.x + 0.6 * (toward - source.x), source.box.bottom + 13];
  wire.box = union(points.map(([x, y]) => boxAround(x, y, NODE.width, NODE.height)));
}

/** A dot at (x, y), and `line` from it. */
function looseEnd(wire, x, y, line) {
  return { wire, path: `M${x} ${y}a2 2 0 1 1 0.01 0${line}`, box: boxAround(x, y, NODE.height, NODE.height) };
}
