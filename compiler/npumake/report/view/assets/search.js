// Finds the nodes that have every word of a query in what the page says of them, and the warnings that do.
// The word "op:Gather" takes that operator only, and not GatherND. A label, which is a state, a region or a precision,
// takes only the nodes that have it: "supported" leaves out the unsupported, and "NPU body" the reasons that mention it.

const MAX_RESULTS_SHOWN = 200;

class Search {
  #matches = [];
  #current = -1;

  constructor(vertices, warnings, { onMatches, onGo }) {
    Object.assign(this, { warnings, onMatches, onGo });
    this.index = vertices.map(searchEntry);
    this.labels = [...new Set(this.index.flatMap((entry) => entry.labels))].sort((a, b) => b.length - a.length);
    byId("search").addEventListener("input", () => this.#update());
    byId("search").addEventListener("keydown", ({ key, shiftKey, isComposing }) => {
      const count = this.#matches.length;
      if (key !== "Enter" || isComposing || !count) return;
      this.#go(shiftKey ? (Math.max(this.#current, 0) + count - 1) % count : (this.#current + 1) % count);
    });
  }

  /** Searches as if `query` had been typed, and goes to the first match. */
  find(query) {
    byId("search").value = query;
    this.#update();
    if (this.#matches.length) this.#go(0);
  }

  /** The labels in a query, and its other words. */
  #terms(query) {
    let rest = ` ${query} `;
    const labels = this.labels.filter((label) => rest !== (rest = rest.replace(` ${label} `, " ")));
    return { labels, words: rest.split(" ").filter(Boolean) };
  }

  /** Best first: by the whole name, the operator, a part of a name, the words in their order, and then the rest. */
  #found(query) {
    const { labels, words } = this.#terms(query);
    const hasAll = (entry) =>
      labels.every((label) => entry.labels.includes(label) || entry.names.includes(label)) &&
      words.every((word) => word === `op:${entry.op}` || entry.text.includes(word));
    const found = this.index.filter((entry) => hasAll(entry) || (words.length > 0 && entry.text.includes(query)));
    const rank = ({ name, op, names, text }) =>
      [name === query, words.includes(op), names.includes(query), text.includes(query), true].indexOf(true);
    return found.sort((a, b) => rank(a) - rank(b)).map(({ vertex }) => vertex);
  }

  #update() {
    const query = folded(byId("search").value);
    this.#matches = query ? this.#found(query) : [];
    this.#current = -1;
    const result = ({ kind, op, name }, index) => {
      const content = [icon(kind), html("b", {}, op), html("code", {}, name)];
      return html("li", {}, html("button", { class: "state", click: () => this.#go(index) }, content));
    };
    const warnings = this.warnings.filter((text) => query.split(" ").every((word) => folded(text).includes(word)));
    replaceContent(byId("results"), [
      html("h3", {}, `${counted(this.#matches.length, "node")} found`),
      html("ol", {}, shortList(this.#matches, result, MAX_RESULTS_SHOWN), warnings.map(warningCard)),
    ]).hidden = !query;
    this.onMatches(this.#matches);
  }

  #go(index) {
    this.#current = index;
    const buttons = byId("results").querySelectorAll("li button");
    buttons.forEach((button, each) => button.classList.toggle("current", each === index));
    buttons[index]?.scrollIntoView({ block: "nearest" });
    this.onGo(this.#matches[index]);
  }
}

/** A tensor that is not constant is found at the vertex that makes it. */
function searchEntry(vertex) {
  const { name, op, kind, device, region, precision, inputs, outputs, reasons, attributes, why_float: why } = vertex;
  const tensors = [...outputs, ...inputs.filter((tensor) => tensor.constant)];
  const states = STATES[kind]?.split(", ") ?? [];
  const labels = [...states, device && `on the ${device}`, region?.title, precision].filter(Boolean).map(folded);
  const lines = (texts) => texts.flat(Infinity).filter(Boolean).map(folded).join("\n");
  const names = lines([name, tensors.map((tensor) => tensor.name)]);
  const facts = lines([
    op,
    labels,
    reasons.map(({ rule, actual, limit, remedy }) => [rule, actual, limit, remedy]),
    why,
    attributes,
    tensors.map(({ type, label }) => [type, label]),
  ]);
  return { vertex, name: folded(name), op: folded(op), labels, names, text: `${names}\n${facts}` };
}

/** Without what a reader would not type alike: case, commas, runs of spaces, and the × of a shape. */
const folded = (text) => text.normalize().toLowerCase().replaceAll("×", "x").replace(/[\s,]+/g, " ").trim();
