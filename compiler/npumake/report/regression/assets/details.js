// The panel of one package: what was found and why, and each figure's trend.

function findingsCard({ findings, causes }) {
  return html(
    "div",
    { class: "card" },
    findings.map(({ text, direction }) => html("p", { class: `finding ${direction}` }, text)),
    causes.map((cause) => html("p", { class: "cause" }, causeLine(cause))),
  );
}

function figureBlock(entry, { key, label }) {
  const figure = entry.figures[key];
  const values = figure.before === null || figure.before === figure.now ? [] : [`${figure.beforeText} → `];
  return html(
    "section",
    { class: figure.direction ?? "" },
    html(
      "p",
      { class: "values" },
      html("span", {}, key === "accuracy" ? `Accuracy (${entry.metric})` : capital(label)),
      html("span", {}, values, html("b", {}, figure.nowText ?? "–")),
      figure.changeText && html("span", { class: `change ${figure.direction ?? ""}` }, figure.changeText),
    ),
    runs.length > 1 && chart(figure, entry.failedRuns),
  );
}

function drawDetails() {
  const entry = state.selected;
  byId("details").hidden = !entry;
  if (!entry) return;
  const figures = measured.filter(({ key }) => entry.figures[key]);
  const legend = () => `${runs.length} runs since ${timeText(runs[0].time)}. The dashed line is the baseline.`;
  replaceContent(byId("details"), [
    html("button", { id: "close", "aria-label": "Close", click: () => update({ selected: null }) }, "×"),
    html("h2", {}, entry.model),
    html("p", { class: "about" }, entry.target, badge(entry), entry.view && html("a", { href: entry.view }, "Open the graph")),
    entry.groups.map(findingsCard),
    entry.firstStage && html("p", {}, "The first stage that differs is ", html("code", {}, entry.firstStage), "."),
    entry.error && html("pre", {}, entry.error),
    figures.map((figure) => figureBlock(entry, figure)),
    figures.length > 0 && runs.length > 1 && html("small", {}, legend()),
  ]);
}
