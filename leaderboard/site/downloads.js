// While a filter hides rows, the download buttons give only the rows that are shown.
"use strict";

const FILTERED = "Only the rows that matched the page's filters. ";
const ROWS_ON_ONE_PAGE = 30;

function filteredFile(suffix, parts) {
  const kept = (lines) => lines.filter(([tags]) => !tags || isShown(tags));
  const joined = (lines) => kept(lines).map(([, line]) => line).join("");
  if (suffix === "csv") return joined(parts.csv);
  if (suffix === "json") {
    const tables = parts.json.map(([table, tags]) => ({
      ...table,
      notes: [FILTERED.trim(), ...table.notes],
      rows: table.rows.filter((_, index) => !tags[index] || isShown(tags[index])),
    }));
    return JSON.stringify(tables, null, 2) + "\n";
  }
  const few = kept(parts.csv).length <= ROWS_ON_ONE_PAGE;
  const floats = joined(parts[few ? "short tex" : "tex"]).split(/(?=^% \\usepackage)/m);
  const withRows = floats.filter((text) => /\\midrule\n(?!\\bottomrule)/.test(text));
  return withRows.join("").replace(/^\\caption\{/gm, (start) => start + FILTERED);
}

for (const link of all("a[data-filtered]")) {
  const whole = link.getAttribute("href");
  link.download = whole;
  address.follow(() => {
    if (link.href.startsWith("blob:")) URL.revokeObjectURL(link.href);
    const isFiltered = document.querySelector("[data-search][hidden]");
    const text = isFiltered && filteredFile(whole.split(".").pop(), downloadParts);
    link.href = isFiltered ? URL.createObjectURL(new Blob([text])) : whole;
  });
}
