// Makes elements and short texts. Strings become text nodes, so no name is ever read as markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  return replaceContent(element, children);
}

/** `children` may be nested in lists. Those that are false or null are left out. */
function replaceContent(element, children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(document.querySelector("svg").namespaceURI, tag), attributes, children);

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const compact = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

function amountText(amount) {
  const power = clamp(Math.floor(Math.log10(amount) / 3), 0, 4);
  return compact.format(amount / 1000 ** power) + ["", " k", " M", " G", " T"][power];
}

/** Never rounds up to all, or down to none. */
const shareText = (share) =>
  share === 0 || share === 1 ? `${share * 100}%` : `${(clamp(share, 0.001, 0.999) * 100).toFixed(1)}%`;

/** What `make` gives for the first `limit` items, and a button that puts the rest in its own place. */
function shortList(items, make, limit = 8) {
  const click = ({ currentTarget: button }) => {
    const rest = filled(new DocumentFragment(), {}, items.slice(limit).map((item, index) => make(item, limit + index)));
    const first = rest.querySelector("button");
    button.replaceWith(rest);
    first?.focus();
  };
  const hidden = items.length - limit;
  const more = hidden > 0 && html("button", { class: "link more", click }, `and ${hidden} more`);
  return [items.slice(0, limit).map((item, index) => make(item, index)), more];
}
