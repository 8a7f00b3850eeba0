// Finds the nodes that have every word of a query in their name, operator, outputs, constants, state or rules.
// The word "op:Gather" takes that operator only, and not GatherND.

const MAX_RESULTS_SHOWN = 200;

class Search {
  #matches = [];
  #current = -1;

  constructor(vertices, { onMatches, onGo }) {
    Object.assign(this, { onMatches, onGo });
    this.index = vertices.map((vertex) => {
      const { name, op, kind, inputs, outputs, reasons, precision } = vertex;
      const tensors = [...outputs, ...inputs.filter((tensor) => tensor.constant)].map((tensor) => tensor.name);
      const marks = [kind === "unsupported" ? kind : "", precision ?? ""];
      const texts = [name, op, ...marks, ...tensors, ...reasons.map((each) => each.rule)];
      return { vertex, text: folded(texts.join("\n")), opWord: folded(`op:${op}`) };
    });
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

  #update() {
    const query = folded(byId("search").value.trim());
    const words = query.split(/\s+/);
    const hasAll = ({ text, opWord }) => words.every((word) => word === opWord || text.includes(word));
    const found = query ? this.index.filter(hasAll) : [];
    const inexact = ({ name, op }) => (folded(name) === query ? 0 : words.includes(folded(op)) ? 1 : 2);
    this.#matches = found.map(({ vertex }) => vertex).sort((a, b) => inexact(a) - inexact(b));
    this.#current = -1;
    const items = this.#matches.slice(0, MAX_RESULTS_SHOWN).map(({ kind, op, name }, index) => {
      const room = Math.max(38 - 1.3 * op.length, 10);
      const content = [icon(kind), html("b", {}, op), html("code", {}, ending(name, room))];
      return html("li", {}, html("button", { class: "state", title: name, click: () => this.#go(index) }, content));
    });
    const hint = found.length > items.length ? `the first ${items.length}; Enter steps through all` : "";
    const heading = html("h3", {}, `${counted(found.length, "node")} found`);
    replaceContent(byId("results"), [heading, html("small", {}, hint), html("ol", {}, items)]).hidden = !query;
    this.onMatches(this.#matches);
  }

  #go(index) {
    this.#current = index;
    const buttons = byId("results").querySelectorAll("button");
    buttons.forEach((button, each) => button.classList.toggle("current", each === index));
    buttons[index]?.scrollIntoView({ block: "nearest" });
    this.onGo(this.#matches[index]);
  }
}

const folded = (text) => text.normalize().toLowerCase();
