// Keeps the state in the page's address, so that Back, a reload and a shared link all show the same.

const oneOf = (values, textOf = String) => ({
  write: textOf,
  read: (text) => values.find((value) => textOf(value) === text),
});

const sorts = ["model", "outcome", ...targets.keys()].flatMap((column) => [1, -1].map((sign) => ({ column, sign })));
const sortText = ({ column, sign }) =>
  `${sign > 0 ? "up" : "down"}.${column in targets ? `on.${targets[column]}` : column}`;

/** Each part of the state as text. Names stand for numbers, which another night's page would give out differently. */
const IN_ADDRESS = {
  figure: oneOf(measured.map(({ key }) => key)),
  sort: oneOf(sorts, sortText),
  order: oneOf(["value", "loss"]),
  query: { write: String, read: (text) => text ?? undefined },
  outcome: oneOf([...outcomes.keys()].filter((key) => packages.some((entry) => entry.outcome === key))),
  cause: oneOf(causes, ({ kind, text }) => `${kind}: ${text}`),
  selected: oneOf(packages, nameOf),
};

const opening = { ...state };

/** What the address leaves out, or names in vain, is as the page opens. */
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const part = ([key, { read }]) => [key, read(given.get(key)) ?? opening[key]];
  return Object.fromEntries(Object.entries(IN_ADDRESS).map(part));
}

function writeAddress() {
  const given = new URLSearchParams();
  for (const [key, { write }] of Object.entries(IN_ADDRESS)) {
    const [now, atFirst] = [state[key], opening[key]].map((value) => value && write(value));
    if (now !== atFirst) given.set(key, now);
  }
  history.replaceState(null, "", Object.assign(new URL(location), { hash: given }));
}
