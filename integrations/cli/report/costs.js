// The table of the tensors that cost most.

const GROUPINGS = [
  { title: "Layers merged", rows: details.layers, fields: ["name", "operator", "class"] },
  { title: "Each tensor", rows: report.tensors, fields: ["name", "operator", "class"] },
  { title: "By module", rows: details.modules, fields: ["name"] },
  { title: "By operator", rows: details.operators, fields: ["operator"] },
];
const HEADINGS = { name: "Module or parameter", operator: "Made by", class: "Class" };
const COSTS = [
  {
    title: "Stalled",
    of: (row) => row.stalled_seconds,
    text: duration,
    total: report.stalled_seconds,
  },
  {
    title: "Moved",
    of: (row) => row.read + row.written,
    text: size,
    total: report.read + report.written,
  },
  {
    title: "Held",
    of: (row) => row.byte_seconds,
    text: (held) => `${size(held)}·s`,
    total: details.byte_seconds,
  },
].filter((cost) => cost.total > 0 && (moved || cost.title === "Held"));
const table = { grouping: GROUPINGS[0], cost: COSTS[0], length: 12 };

function button(text, change) {
  const made = element("button", "", text);
  made.onclick = () => {
    Object.assign(table, change);
    showCosts();
  };
  return made;
}

function costRow(row) {
  const texts = table.grouping.fields.map((field) => {
    if (field === "class")
      return element("td", "", key({ name: spoken(row.class), colour: CLASSES.get(row.class) }));
    return row[field] ? element("td", "name", row[field]) : element("td", "unknown", "not known");
  });
  const costs = COSTS.map((cost) => {
    const share = element("span");
    share.style.width = percent(cost.of(row) / Math.max(...table.grouping.rows.map(cost.of), 1e-9));
    const cell = element("td", "number", cost.text(cost.of(row)), element("span", "bar", share));
    cell.title = `${percent(cost.of(row) / cost.total)} of all`;
    return cell;
  });
  const each =
    row.blocks > 0
      ? `${count(row.blocks)} × ${size(row.allocated / row.blocks)}`
      : size(row.allocated);
  return element("tr", "", ...texts, element("td", "number", each), ...costs);
}

function showCosts() {
  byId("groupings").replaceChildren(
    ...GROUPINGS.map((grouping) =>
      Object.assign(button(grouping.title, { grouping }), {
        ariaPressed: grouping === table.grouping,
      }),
    ),
  );
  const sorters = COSTS.map((cost) => {
    const chosen = cost === table.cost;
    const heading = element("th", "number", button(cost.title + (chosen ? " ↓" : ""), { cost }));
    return Object.assign(heading, { ariaSort: chosen ? "descending" : null });
  });
  // Only that many are sure to be the highest by each cost.
  const rows = table.grouping.rows
    .toSorted((a, b) => (table.cost ? table.cost.of(b) - table.cost.of(a) : 0))
    .slice(0, details.rows);
  byId("costs").replaceChildren(
    element(
      "tr",
      "",
      ...table.grouping.fields.map((field) => element("th", "", HEADINGS[field])),
      element("th", "number", "Allocated"),
      ...sorters,
    ),
    ...rows.slice(0, table.length).map(costRow),
  );
  byId("more").hidden = rows.length <= table.length;
}

byId("more").onclick = button("", { length: Infinity }).onclick;
showCosts();
