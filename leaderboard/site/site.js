// Sorting, filtering, copying and pausing. Every page can be read without this.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// ?sort=mean sorts by that column, rising, and ?sort=-mean falling.
function makeSortable(table) {
  const name = table.dataset.sortable;
  const headers = all("th[data-key]", table.tHead);
  const built = [...table.tBodies[0].rows];
  const builtOrder = headers.map((header) => header.getAttribute("aria-sort"));

  for (const header of headers) {
    header.append(make("button", { className: "sort", ariaLabel: `Sort by ${header.textContent.trim()}` }));
    header.addEventListener("click", (event) => {
      if (event.target.closest("a")) return;
      const before = header.getAttribute("aria-sort");
      const rising = before ? before === "descending" : !header.cellIndex || "rising" in header.dataset;
      address.set({ [name]: (rising ? "" : "-") + header.dataset.key });
    });
  }
  address.follow(() => {
    const [, falling, key] = (address.get(name) ?? "").match(/^(-?)(.*)/);
    const chosen = headers.find((header) => header.dataset.key === key);
    headers.forEach((header, index) => {
      const order = falling ? "descending" : "ascending";
      header.ariaSort = chosen ? (header === chosen ? order : null) : builtOrder[index];
    });
    const rows = chosen ? [...built].sort(byColumn(chosen.cellIndex, falling ? -1 : 1)) : built;
    // Moving a row would take the focus from a link in it.
    if (rows.some((row, index) => row !== table.tBodies[0].rows[index])) table.tBodies[0].append(...rows);
  });
}

function byColumn(column, sign) {
  return (...rows) => {
    const [a, b] = rows.map((row) => row.cells[column].dataset.value);
    if (column === 0) return sign * a.localeCompare(b);
    return isNaN(a) - isNaN(b) || sign * (a - b) || 0;
  };
}

// Commas separate alternatives. Case, punctuation and American spelling make no difference.
function matches(query, text) {
  const plain = (words) => words.toLowerCase().replaceAll("iour", "ior").replaceAll("iz", "is");
  const wanted = plain(query).split(",").map((part) => part.match(/[\p{L}\p{N}]+/gu)).filter(Boolean);
  return !wanted.length || wanted.some((words) => words.every((word) => plain(text).includes(word)));
}

const menu = document.querySelector(".filters select");

function isShown(tags) {
  const choice = menu && address.get(menu.name);
  return (!choice || tags[menu.name] === choice) && matches(address.get("q") ?? "", tags.search);
}

function makeFilters(bar) {
  const [input, nothing] = [bar.querySelector("input"), document.getElementById("nothing")];
  let typing = false; // one step of history for a search, not one for each letter
  input.addEventListener("input", () => {
    address.set({ q: input.value }, typing);
    typing = true;
  });
  input.addEventListener("blur", () => (typing = false));
  addEventListener("popstate", () => (typing = false));
  menu?.addEventListener("change", () => address.set({ [menu.name]: menu.value }));
  nothing.querySelector("button").addEventListener("click", () => address.set({ q: "", [menu?.name]: "" }));

  bar.hidden = false;
  address.follow(() => {
    const [query, choice] = [address.get("q") ?? "", (menu && address.get(menu.name)) ?? ""];
    if (input.value !== query) input.value = query;
    if (menu) menu.value = choice;
    for (const item of all("[data-search]")) item.toggleAttribute("hidden", !isShown(item.dataset));
    const isEmpty = (part) => !part.querySelector("[data-search]:not([hidden])");
    for (const part of all("[data-group], table[data-sortable]")) part.hidden = isEmpty(part);
    const asked = [query && `the name “${query}”`, choice && `the ${menu.name} “${choice}”`];
    nothing.firstChild.textContent = `Nothing here matches ${asked.filter(Boolean).join(" and ")}.`;
    nothing.hidden = !isEmpty(document);
    for (const item of all("[data-elsewhere]")) {
      item.hidden = nothing.hidden || !matches(query, item.dataset.elsewhere);
    }
  });
}

function addCopyButton(block) {
  const [text, button] = [block.firstChild, make("button", { className: "button", textContent: "Copy" })];
  block.append(button);
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text.textContent.trimEnd());
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(text); // there is no clipboard on plain HTTP
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

function makePauseButton(button) {
  const setPaused = (paused) => {
    for (const film of all(".film")) paused ? film.pauseAnimations() : film.unpauseAnimations();
    button.textContent = paused ? "Play" : "Pause";
  };
  button.hidden = false;
  button.addEventListener("click", () => setPaused(button.textContent === "Pause"));
  setPaused(matchMedia("(prefers-reduced-motion: reduce)").matches);
}

all("table[data-sortable]").forEach(makeSortable);
all(".filters").forEach(makeFilters);
all(".command").forEach(addCopyButton);
all("[data-pause]").forEach(makePauseButton);
// Another domain's page keeps the filters, the order and the pair.
address.follow(() => all("a[data-keep]").forEach((link) => (link.search = location.search)));
