// Short cuts. All that they do can also be done with Tab, Space and Enter.

const find = (selector) => document.querySelector(selector);

function moveRow(step) {
  const links = [...document.querySelectorAll("tbody tr")].flatMap((row) => row.querySelector("a") ?? []);
  const row = document.activeElement.closest("tr");
  const index = links.findIndex((link) => link.closest("tr") === row);
  links[index < 0 ? 0 : index + step]?.focus();
}

function search() {
  const field = find("input[type=search]");
  if (field) field.focus();
  else location.assign(`${find("#to-jobs").href}#search-jobs`);
}

const KEYS = {
  "/": search,
  j: () => moveRow(1),
  k: () => moveRow(-1),
  x: () => document.activeElement.closest("tr")?.querySelector("input")?.click(),
  n: () => find("[rel=next]")?.click(),
  p: () => find("[rel=prev]")?.click(),
  Escape: () => find("#back")?.click(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  if (event.target.matches("input:not([type=checkbox])") || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});

// Filters that are empty stay out of the address.
addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
