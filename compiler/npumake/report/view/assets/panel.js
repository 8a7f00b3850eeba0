// The side panel: the partition report, or one node with its reasons.

const STATES = { npu: "Supported, on the NPU", spare: "Supported, left on the CPU", unsupported: "Unsupported" };

class Panel {
  constructor(report, geometry, { onGo, onBack, onSearch }) {
    Object.assign(this, { report, geometry, onGo, onBack, onSearch });
    this.nodes = new Map(geometry.vertices.filter((each) => each.device).map((node) => [node.name, node]));
    this.wires = new Map(geometry.wires.map((wire) => [wire.name, wire]));
    replaceContent(byId("summary"), this.#summary());
  }

  /** With null, goes back to the summary. */
  show(vertex) {
    replaceContent(byId("details"), vertex ? this.#details(vertex) : []).hidden = !vertex;
    byId("details").parentElement.scrollTop = 0;
  }

  #summary() {
    const { report } = this;
    const blockers = report.blockers.filter((each) => each.macs_gained);
    const operators = report.blocking_operators.filter((each) => each.macs_gained && each.nodes > 1);
    const gain = (each) => `+${report.macs ? shareText(each.macs_gained / report.macs) : amountText(each.macs_gained)}`;
    const gains = [
      ...blockers.map((each) => [each, this.#link(this.nodes.get(each.name), `${each.op} ${each.name}`)]),
      ...operators.map((each) => [each, this.#linkToAll(each.op, `all ${each.nodes} ${each.op} nodes`)]),
    ].sort(([a], [b]) => b.macs_gained - a.macs_gained);
    return [
      html("h2", {}, "On the NPU"),
      report.macs === null
        ? html("div", { class: "share" }, html("b", {}, "unknown"), " share of the MACs")
        : shareBar(report.npu_mac_share, `of ${amountText(report.macs)} MACs`),
      shareBar(report.npu_weight_share, `of ${amountText(report.weights)} weights`),
      part("Warnings", report.warnings.map(warningCard)),
      part("MACs gained by fixing", gains.length ? shortList(gains, ([each, what]) => row(what, gain(each))) : []),
      report.detector && part("Detector", this.#verdict(report.detector)),
      part("Unsupported nodes", this.#unsupported()),
      part("Precision, by the vendor's compiler", this.#precisions()),
      part("Regions", report.segments.map((segment) => this.#segment(segment))),
    ];
  }

  #verdict(verdict) {
    const answer = (question, yes) => row(question, html("b", {}, yes ? "yes" : "NO"));
    return [
      html("small", {}, `It looks like one: ${verdict.evidence.join("; ")}.`),
      answer("The backbone is in the body", verdict.backbone_in_body),
      answer("The head is in the body", verdict.head_in_body),
      answer("Only preprocessing, decode and NMS are outside", verdict.only_pre_and_postprocessing_outside),
      shortList(verdict.network_nodes_outside, (name) => row(this.#link(this.nodes.get(name)))),
    ];
  }

  /** Counts the nodes by what `keyOf` gives, the commonest first, and leaves out those for which it gives nothing. */
  #tally(keyOf) {
    const counts = new Map();
    for (const key of [...this.nodes.values()].map(keyOf)) if (key) counts.set(key, (counts.get(key) ?? 0) + 1);
    return [...counts].sort((a, b) => b[1] - a[1]);
  }

  #unsupported() {
    const counts = this.#tally(({ op, supported }) => !supported && op);
    return counts.map(([op, count]) => row(this.#linkToAll(op), counted(count, "node")));
  }

  #precisions() {
    return this.#tally(({ precision }) => precision).map(([precision, count]) =>
      row(html("button", { class: "link", click: () => this.onSearch(precision) }, precision), counted(count, "node")),
    );
  }

  #segment({ name, title, kind, nodes, macs, inputs, outputs }) {
    const [first] = this.geometry.regions.find((region) => region.name === name).members;
    const boundary = (side, names) =>
      shortList(names, (name) => {
        const { source, label } = this.wires.get(name);
        return row(html("span", { class: "port-name" }, side, this.#link(source, name)), html("code", {}, label));
      });
    return html(
      "div",
      { class: `card ${kind}` },
      row(html("b", {}, this.#link(first, title)), `${counted(nodes, "node")}, ${macsText(macs)}`),
      kind === "npu_body" && [boundary("in", inputs), boundary("out", outputs)],
      kind !== "npu_body" && !this.report.cpu_offload && "Offload is off, so the application must do this.",
    );
  }

  #details(vertex) {
    const { name, op, kind, region, macs, reasons, attributes, inputs, outputs, precision, why_float: why } = vertex;
    const facts = [STATES[kind], region?.title, precision, (macs || macs === null) && macsText(macs)];
    const where = facts.filter(Boolean).join(" · ");
    return [
      html("button", { class: "link back", click: this.onBack }, "← Summary"),
      html("h2", {}, op),
      html("code", { id: "node-name" }, name),
      where && html("p", { class: "state" }, icon(kind), where),
      part("Why it is on the CPU", reasons.map((reason) => this.#reason(reason))),
      part("Why it is in float", why ? [html("div", { class: "card reason" }, why)] : []),
      part("Attributes", attributes.length ? [terms(attributes)] : []),
      part("Inputs", inputs.map((tensor) => this.#tensor(tensor, "from", tensor.source ? [tensor.source] : []))),
      part("Outputs", outputs.map((tensor) => this.#tensor(tensor, "to", tensor.targets ?? []))),
    ];
  }

  #reason({ rule, actual, limit, remedy, blocked_by: blocker }) {
    const pairs = Object.entries({ rule: html("b", {}, rule), actual, limit, remedy });
    if (blocker !== null) pairs.push(["go to", this.#link(this.nodes.get(blocker))]);
    return html("div", { class: "card reason" }, terms(pairs));
  }

  #tensor({ name, type, constant }, way, others) {
    const links = shortList(others, (other) => [" ", this.#link(other, other.op)]);
    return html(
      "p",
      {},
      html("code", {}, name),
      html("br"),
      html("small", {}, constant && "constant ", type, others.length > 0 && [` · ${way}`, links]),
    );
  }

  #link(vertex, text = vertex.name) {
    return html("button", { class: "link", title: vertex.name, click: () => this.onGo(vertex) }, text);
  }

  #linkToAll(op, text = op) {
    return html("button", { class: "link", click: () => this.onSearch(`unsupported op:${op}`) }, text);
  }
}

const macsText = (macs) => `${macs === null ? "unknown" : amountText(macs)} MACs`;

const icon = (kind) => html("i", { class: kind }, kind === "unsupported" && "×");

const row = (...cells) => html("div", { class: "row" }, cells.map((cell) => html("span", {}, cell)));

const part = (title, content) => content.length > 0 && [html("h3", {}, title), content];

const terms = (pairs) => html("dl", {}, pairs.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));

const warningCard = (text) => html("div", { class: "card warning" }, text);

const shareBar = (share, what) =>
  html(
    "div",
    { class: "share" },
    html("b", {}, shareText(share)),
    ` ${what}`,
    html("div", { class: "bar" }, html("div", { style: `width: ${share * 100}%` })),
  );
