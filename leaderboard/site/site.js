// Sorting, filtering and pausing. Every page can be read without this.
"use strict";

function sortBy(table, header) {
  const column = header.cellIndex;
  const before = header.getAttribute("aria-sort");
  const rising = before ? before === "descending" : column === 0 || "rising" in header.dataset;
  for (const cell of header.parentElement.cells) cell.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", rising ? "ascending" : "descending");

  const sign = rising ? 1 : -1;
  const value = (row) => parseFloat(row.cells[column].dataset.value);
  const rows = [...table.tBodies[0].rows].sort((a, b) =>
    column === 0
      ? sign * a.dataset.name.localeCompare(b.dataset.name)
      : isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0,
  );
  table.tBodies[0].append(...rows);
}

for (const table of document.querySelectorAll("table[data-sortable]")) {
  for (const header of table.tHead.querySelectorAll("th")) {
    const button = Object.assign(document.createElement("button"), { className: "sort" });
    button.setAttribute("aria-label", `Sort by ${header.textContent.trim()}`);
    header.append(button);
    header.addEventListener("click", (event) => event.target.closest("a") || sortBy(table, header));
  }
}

for (const input of document.querySelectorAll("[data-filter]")) {
  input.parentElement.hidden = false;
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
    for (const row of document.querySelectorAll("tr[data-name]")) {
      const name = row.dataset.name.toLowerCase();
      row.hidden = words.length > 0 && !words.some((word) => name.includes(word));
    }
  });
}

for (const button of document.querySelectorAll("[data-pause]")) {
  const setPaused = (paused) => {
    for (const film of document.querySelectorAll(".film")) {
      paused ? film.pauseAnimations() : film.unpauseAnimations();
    }
    button.textContent = paused ? "Play" : "Pause";
  };
  button.hidden = false;
  button.addEventListener("click", () => setPaused(button.textContent === "Pause"));
  setPaused(matchMedia("(prefers-reduced-motion: reduce)").matches);
}
