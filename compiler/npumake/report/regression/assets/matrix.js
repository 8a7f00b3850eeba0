// The table of models × targets.

const targets = [...new Set(packages.map((entry) => entry.target))].filter(Boolean).sort(byName);

/** A manifest that cannot be read has one package, with no target. The gravest package comes first. */
const models = [...Map.groupBy(packages, (entry) => entry.model)].map(([name, entries]) => ({
  name,
  entries,
  cells: targets.map((target) => entries.find((entry) => entry.target === target)),
}));

function sortKey(model) {
  const { column } = state.sort;
  if (column === "outcome") return outcomes.get(model.entries[0].outcome).gravity;
  const figure = model.cells[column]?.figures[state.figure];
  return (figure?.now ?? null) === null ? null : state.order === "value" ? figure.now : -(figure.loss ?? 0);
}

/** Models without a value go last, whichever the direction. */
function compareModels(a, b) {
  if (state.sort.column === "model") return state.sort.sign * byName(a.name, b.name);
  const [first, second] = [sortKey(a), sortKey(b)];
  return (first === null) - (second === null) || state.sort.sign * (first - second) || byName(a.name, b.name);
}

function heading(column, label) {
  const sign = state.sort.column === column ? state.sort.sign : 0;
  const click = () => {
    update({ sort: { column, sign: -sign || 1 } });
    byId("matrix").querySelector("th:not([aria-sort=none]) button").focus();
  };
  const order = ["descending", "none", "ascending"][sign + 1];
  return html("th", { scope: "col", "aria-sort": order }, html("button", { click }, label));
}

/** What is wrong with a package, where the figure on show does not say it. */
function remark(entry) {
  if (entry.outcome !== "worse") return entry.outcome !== "same" && outcomes.get(entry.outcome).label;
  const others = measured.filter(({ key }) => key !== state.figure && entry.figures[key]?.direction === "worse");
  if (others.length) return `worse: ${others[0].label}${others.length > 1 ? ` and ${others.length - 1} more` : ""}`;
  return entry.figures[state.figure]?.direction !== "worse" && (entry.error ? "fails sooner" : "boundary changed");
}

function cell(entry, span = 1) {
  if (!entry) return html("td", { class: "absent" });
  const [figure, said] = [entry.figures[state.figure], remark(entry)];
  const open = html(
    "button",
    { click: () => update({ selected: entry }), title: `Details of ${nameOf(entry)}` },
    html(
      "span",
      { class: "reading" },
      html("b", {}, figure?.nowText ?? "–"),
      figure?.changeText && html("span", { class: `change ${figure.direction ?? ""}` }, figure.changeText),
      said && html("small", {}, said),
    ),
    figure && sparkline(figure),
  );
  const graph = entry.view && html("a", { href: entry.view, "aria-label": `Graph of ${nameOf(entry)}` }, "graph");
  const classes = `${entry.outcome}${matches(entry) ? "" : " faded"}`;
  return (entry.cell = html("td", { class: classes, colspan: span }, html("div", {}, open, graph)));
}

function row({ name, entries, cells }) {
  const tags = [...new Set(entries.flatMap((entry) => entry.tags))].map((tag) => html("small", { class: "tag" }, tag));
  const metric = state.figure === "accuracy" && entries[0].metric;
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, html("span", {}, name), metric && html("small", {}, metric), tags),
    html("td", {}, badge(entries[0])),
    cells.some(Boolean) ? cells.map((entry) => cell(entry)) : cell(entries[0], targets.length || 1),
  );
}

function drawMatrix() {
  const shown = models.filter((model) => model.entries.some(matches)).sort(compareModels);
  const columns = [heading("model", "Model"), heading("outcome", "Status"), targets.map((t, n) => heading(n, t))];
  replaceContent(byId("matrix").tHead, [html("tr", {}, columns)]);
  replaceContent(byId("matrix").tBodies[0], shown.map(row));
  byId("nothing").hidden = shown.length > 0;
  markSelected();
}

function markSelected() {
  byId("matrix").querySelector(".selected")?.classList.remove("selected");
  state.selected?.cell?.classList.add("selected");
}
