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
  const link = (entry) => html("button", { class: "link", click: () => update({ selected: entry }) }, nameOf(entry));
  const count = html("b", {}, counted(cause.hit.size, "package"));
  return html(
    "li",
    {},
    choice("cause", cause, true, count, causeLine(cause)),
    html("div", {}, shortList([...cause.hit], link, NAMES_SHOWN)),
  );
}

function drawCauses() {
  const rows = causes.map(causeRow);
  const rest = rows.splice(CAUSES_SHOWN);
  const more = html("details", {}, html("summary", {}, counted(rest.length, "more cause")), html("ul", {}, rest));
  byId("causes").hidden = !rows.length;
  replaceContent(byId("causes"), [
    html("h2", {}, "What changed"),
    html("ul", {}, rows),
    rest.length > 0 && more,
  ]);
  watch(["cause"], () => (more.open ||= causes.indexOf(state.cause) >= CAUSES_SHOWN));
}

function drawNotes() {
  const tolerances = data.figures.map(({ label, tolerance }) => `${label} ${tolerance}`).join(", ");
  byId("notes").textContent = `Tolerances: ${tolerances}. Estimated latency is for the whole model, on an assumed host.`;
}
