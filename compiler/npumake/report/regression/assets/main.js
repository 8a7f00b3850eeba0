// Draws the page, and wires its controls to the state.

drawHeadline();
drawHealth();
drawOutcomes();
drawCauses();
drawNotes();
replaceContent(
  byId("figures"),
  measured.map(({ key, label }) => choice("figure", key, false, capital(label))),
);
watch(["figure", "sort", "order", "query", "outcome", "cause"], drawMatrix);
watch(["selected"], drawDetails);
watch(["selected"], markSelected);

byId("order").addEventListener("change", ({ target }) => update({ order: target.value }));
byId("search").addEventListener("input", ({ target }) => update({ query: target.value.trim().toLowerCase() }));
addEventListener("keydown", (event) => {
  if (event.key === "Escape") update({ selected: null });
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
