// Draws the page, and wires its controls to the state.

Object.assign(state, readAddress());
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
watch(["order"], () => (byId("order").value = state.order));
watch(["query"], () => byId("search").value !== state.query && (byId("search").value = state.query));
watch(Object.keys(state), writeAddress);

byId("order").addEventListener("change", ({ target }) => update({ order: target.value }));
byId("search").addEventListener("input", ({ target }) => update({ query: target.value }));
addEventListener("hashchange", () => update(readAddress()));
addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeDetails();
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
