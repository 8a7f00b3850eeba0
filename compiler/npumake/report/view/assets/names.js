// Shortens names to fit a box, so that no two of them read the same.

/** Letters past Latin, Greek and Cyrillic count as two. */
const widthOf = (text) => [...text].reduce((sum, letter) => sum + (letter.codePointAt(0) >= 0x1100 ? 2 : 1), 0);

/** The end of `text`, where most exported names differ. */
function ending(text, width) {
  if (widthOf(text) <= width) return text;
  const letters = [...text].slice(-width);
  while (widthOf(letters.join("")) >= width) letters.shift();
  return `…${letters.join("")}`;
}

/** Maps each name to its end or, where others end alike, to the words that tell it from them. */
function shortNames(names, width) {
  const short = new Map(names.map((name) => [name, ending(name, width)]));
  const alike = () =>
    [...Map.groupBy(short.keys(), (name) => short.get(name)).values()].filter((each) => each.length > 1);
  for (const [name, words] of markedWords(alike().flat())) short.set(name, abridged(words, width));
  // Names that differ in more places than fit are numbered.
  alike().flat().forEach((name, index) => {
    const number = ` #${index + 1}`;
    short.set(name, ending(short.get(name), width - number.length) + number);
  });
  return short;
}

/** Splits each name into words. Read from the end, a word `isKept` where the names that agreed so far part ways. */
function markedWords(names) {
  const endings = new Map();
  const paths = names.map((name) => {
    const texts = name.match(/[\p{L}\p{N}]{1,10}[^\p{L}\p{N}]?|./gsu);
    let siblings = endings;
    const words = texts.reverse().map((text) => {
      const word = { text, siblings };
      if (!siblings.has(text)) siblings.set(text, new Map());
      siblings = siblings.get(text);
      return word;
    });
    siblings.set("", null);
    return [name, words.reverse()];
  });
  return paths.map(([name, words]) => [name, words.map(({ text, siblings }) => ({ text, isKept: siblings.size > 1 }))]);
}

/** The kept words, and as many others as fit: first those that say what a kept number counts, then from the end. */
function abridged(words, width) {
  const joined = () => words.map(({ text, isKept }) => (isKept ? text : "…")).join("").replace(/…+/g, "…");
  const keepIfRoom = (word) => {
    if (word.isKept) return true;
    word.isKept = true;
    return (word.isKept = widthOf(joined()) <= width);
  };
  words.filter((_, index) => words[index + 1]?.isKept && /^\d/.test(words[index + 1].text)).forEach(keepIfRoom);
  words.toReversed().every(keepIfRoom);
  return ending(joined(), width);
}
