// The top of the page: the verdict, the count of each outcome, and the regressions by cause.

const CAUSES_SHOWN = 5;
const NAMES_SHOWN = 3;
const DAY = 24 * 3600 * 1000;

function drawHeadline() {
  document.title = `${data.headline} · npumake`;
  filled(byId("headline"), { class: packages.some(regressed) ? "worse" : "better" }, [data.headline]);
  const days = Math.floor((Date.now() - new Date(data.time)) / DAY);
  replaceContent(byId("dates"), [
    `Built ${timeText(data.time)}`,
    days >= 2 && html("span", { class: "badge failing" }, `${days} days ago`),
    " · compared with ",
    html("b", {}, data.baseline.file),
    ` of ${timeText(data.baseline.time)}`,
  ]);
}

function drawOutcomes() {
  const tiles = data.outcomes.map(({ key, label }) => {
    const count = packages.filter((entry) => entry.outcome === key).length;
    const tile = choice("outcome", key, true, html("b", {}, count.toLocaleString("en")), " ", label);
    return Object.assign(tile, { className: key, disabled: !count });
  });
  replaceContent(byId("outcomes"), tiles);
}

function causeRow(cause) {
  const hit = cause.packages.map((number) => packages[number]);
  const link = (entry) => html("button", { class: "link", click: () => update({ selected: entry }) }, nameOf(entry));
  const count = html("b", {}, counted(hit.length, "package"));
  return html(
    "li",
    {},
    choice("cause", { hit: new Set(hit) }, true, count, causeLine(cause)),
    html(
      "div",
      {},
      hit.slice(0, NAMES_SHOWN).map(link),
      hit.length > NAMES_SHOWN && html("small", {}, `+${hit.length - NAMES_SHOWN}`),
    ),
  );
}

function drawCauses() {
  const rows = data.causes.map(causeRow);
  const rest = rows.splice(CAUSES_SHOWN);
  byId("causes").hidden = !rows.length;
  replaceContent(byId("causes"), [
    html("h2", {}, "What changed"),
    html("ul", {}, rows),
    rest.length > 0 && html("details", {}, html("summary", {}, counted(rest.length, "more cause")), html("ul", {}, rest)),
  ]);
}

function drawNotes() {
  const tolerances = data.figures.map(({ label, tolerance }) => `${label} ${tolerance}`).join(", ");
  byId("notes").textContent = `Tolerances: ${tolerances}. Estimated latency is for the whole model, on an assumed host.`;
}
