// Any two entries. The statistic is reporting/statistics.py's `improvement`, and a test holds it so.
"use strict";

const DRAWS = 2000;
const { datasets, rows } = JSON.parse(document.getElementById("scores").textContent);
const section = document.getElementById("pair");
const menus = [...section.querySelectorAll("select")];

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const wins = (ours, theirs) => mean(ours.flatMap((a) => theirs.map((b) => (Math.sign(a - b) + 1) / 2)));
const improvement = (ours, theirs) => mean(ours.map((runs, index) => wins(runs, theirs[index])));

function interval(ours, theirs) {
  let state = 1; // seeded, so that a link shows everyone the same figures
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  const redraw = (all) => all.map((runs) => runs.map(() => runs[Math.floor(random() * runs.length)]));
  const draws = Float64Array.from({ length: DRAWS }, () => improvement(redraw(ours), redraw(theirs)));
  draws.sort();
  return [draws[0.025 * DRAWS], draws[0.975 * DRAWS - 1]];
}

function line(texts, headers) {
  const row = document.createElement("tr");
  texts.forEach((textContent, index) =>
    row.append(Object.assign(document.createElement(index < headers ? "th" : "td"), { textContent })),
  );
  return row;
}

function show() {
  const [[first, ours], [second, theirs]] = menus.map((menu) => rows[menu.selectedIndex]);
  let verdict = `${first} beats ${second} with probability ${percent(improvement(ours, theirs))}`;
  if (Math.min(ours[0].length, theirs[0].length) > 1) {
    const [low, high] = interval(ours, theirs);
    const reading = low > 0.5 ? `${first} is ahead` : high < 0.5 ? `${second} is ahead` : "Too close to tell";
    verdict += ` (95% interval: ${percent(low)} to ${percent(high)}). ${reading}`;
  }
  section.querySelector(".verdict").textContent = `${verdict}.`;
  section.querySelector("thead").replaceChildren(line(["Dataset", first, second, "Difference", "First wins"], 5));
  section.querySelector("tbody").replaceChildren(
    ...datasets.map((name, index) => {
      const [a, b] = [mean(ours[index]), mean(theirs[index])];
      const figures = [a, b, a - b].map((value) => value.toFixed(1).replace("-0.0", "0.0"));
      return line([name, ...figures, percent(wins(ours[index], theirs[index]))], 1);
    }),
  );
}

const linked = new URLSearchParams(location.hash.slice(1));
menus.forEach((menu, side) => {
  const found = rows.findIndex(([name]) => name === linked.get("ab"[side]));
  menu.selectedIndex = found < 0 ? side : found;
  menu.addEventListener("change", () => {
    const [a, b] = menus.map((each) => rows[each.selectedIndex][0]);
    history.replaceState(null, "", `#${new URLSearchParams({ a, b })}`);
    show();
  });
});
section.hidden = false;
show();
