// The page's data, and what the reader has chosen to see of it.

const data = JSON.parse(byId("data").textContent);
const { packages, runs, timeline } = data;
const causes = data.causes.map((cause) => ({ ...cause, hit: new Set(cause.packages.map((n) => packages[n])) }));
const outcomes = new Map(data.outcomes.map((outcome, gravity) => [outcome.key, { ...outcome, gravity }]));
const byName = new Intl.Collator("en", { numeric: true }).compare;

const regressed = (entry) => outcomes.get(entry.outcome).regression;
const nameOf = (entry) => (entry.target ? `${entry.model}/${entry.target}` : entry.model);
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const timeText = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
const dayText = (time) => new Date(time).toLocaleDateString("en-GB", { dateStyle: "medium" });
const hourText = (time) =>
  new Date(time).toLocaleString("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
const badge = (entry) => html("span", { class: `badge ${entry.outcome}` }, outcomes.get(entry.outcome).label);
const causeLine = (cause) => [html("span", { class: "kind" }, cause.kind), html("span", {}, cause.text)];

const measured = data.figures.filter(({ key }) => packages.some((entry) => entry.figures[key]));

/** The figure with the most regressions or, with none, the first that most packages have. */
function openingFigure() {
  const count = (key, test) => packages.filter((entry) => entry.figures[key] && test(entry.figures[key])).length;
  const weight = ({ key }) =>
    2 * count(key, (figure) => figure.direction === "worse") + (count(key, () => true) > packages.length / 2);
  return measured.toSorted((a, b) => weight(b) - weight(a))[0]?.key;
}

const state = {
  figure: openingFigure(),
  sort: { column: "outcome", sign: 1 }, // The column is "model", "outcome", or the number of a target.
  order: "value",
  query: "",
  outcome: null,
  cause: null,
  selected: null,
};

const listeners = [];

/** `draw` runs now, and again whenever one of these parts of the state is set. */
function watch(keys, draw) {
  listeners.push({ keys, draw });
  draw();
}

function update(change) {
  Object.assign(state, change);
  for (const { keys, draw } of listeners) if (keys.some((key) => key in change)) draw();
}

/** Whether a word is part of a package's name or of a tag. In "model/target", each side may be a part. */
function hasWord(entry, word) {
  const has = (text, part) => (text ?? "").toLowerCase().includes(part);
  const [, model, target] = word.match(/(.*)\/(.*)/) ?? [];
  if (model !== undefined && has(entry.model, model) && has(entry.target, target)) return true;
  return [nameOf(entry), ...entry.tags].some((text) => has(text, word));
}

function matches(entry) {
  return (
    (!state.outcome || entry.outcome === state.outcome) &&
    (!state.cause || state.cause.hit.has(entry)) &&
    state.query.toLowerCase().split(/\s+/).every((word) => hasWord(entry, word))
  );
}

/** A button that sets one part of the state to `value` or, with `toggles`, clears it again. */
function choice(key, value, toggles, ...children) {
  const click = () => update({ [key]: toggles && state[key] === value ? null : value });
  const button = html("button", { click }, children);
  watch([key], () => button.setAttribute("aria-pressed", state[key] === value));
  return button;
}
