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
    hasTrend(figure) && chart(figure, entry.failures),
  );
}

/** The control that opened the panel, which gets the focus back. */
let opener = null;

function closeDetails() {
  const hadFocus = byId("details").contains(document.activeElement) || document.activeElement === document.body;
  const back = opener?.isConnected ? opener : state.selected?.cell?.querySelector("button");
  update({ selected: null });
  if (hadFocus) back?.focus({ preventScroll: true });
  opener = null;
}

function drawDetails() {
  const [entry, panel] = [state.selected, byId("details")];
  panel.hidden = !entry;
  if (!entry) return;
  opener = document.activeElement.closest("main button");
  const figures = measured.filter(({ key }) => entry.figures[key]);
  const legend = "The ring and the dashed line are the baseline. A red band is a run in which the package failed.";
  replaceContent(panel, [
    html("button", { id: "close", "aria-label": "Close", click: closeDetails }, "×"),
    html("h2", {}, entry.model),
    html("p", { class: "about" }, entry.target, badge(entry), entry.view && html("a", { href: entry.view }, "Open the graph")),
    entry.groups.map(findingsCard),
    entry.firstStage && html("p", {}, "The first stage that differs is ", html("code", {}, entry.firstStage), "."),
    entry.error && html("pre", {}, entry.error),
    figures.map((figure) => figureBlock(entry, figure)),
    figures.some(({ key }) => hasTrend(entry.figures[key])) && html("small", {}, legend),
  ]);
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
}
