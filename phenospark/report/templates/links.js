// One link in detail: its verdict, what it runs through, and its strength before and after.
const groupOption = (group) => byId("verdict").querySelector(`[value="${group}"]`);
const isMediated = (pair) => ["indirect", "either"].includes(pair.group);
const withInterval = ([value, low, high]) => `${value} (${low} to ${high})`;
const listed = (names) => new Intl.ListFormat("en-GB").format(names);
const about = (count) => (/^[\d,]+$/.test(count) ? `about ${count}` : count);

function linkItem(pair) {
  const figure = (ends) => (ends ? [String(ends[0]), ends[0]] : ["–", -1]);
  const through = isMediated(pair) ? pair.mediators.join("; ") : "";
  const cells = [`${pair.source} and ${pair.target}`, through, pair.both, figure(pair.ror), figure(pair.adjusted)];
  return { ...pair, cells, words: `${cells[0]} ${through} ${pair.kind}` };
}

function linkGroupHeading(group) {
  const option = groupOption(group);
  return [option.text, " ", element("span", { class: "quiet" }, option.dataset.meaning)];
}

function showLink(pair, details) {
  const { verdict, meaning } = groupOption(pair.group).dataset;
  const through = pair.group === "indirect" && pair.mediators.length ? `, through ${listed(pair.mediators)}` : "";
  details.replaceChildren(
    element("h2", { tabindex: -1 }, pair.cells[0]),
    element("p", { class: "answer" }, element("b", {}, `${verdict}${through}.`), ` ${meaning}`),
    ...reason(pair),
    element("p", {}, countsSentence(pair)),
    ...triangle(pair),
    ...strength(pair),
  );
}

function reason(pair) {
  if (!pair.reason) return [];
  const terms = "The knowledge is the medical vocabulary that was given. New users have a record from well before the drug.";
  return [element("p", {}, `Why: ${pair.reason}.`), element("p", { class: "quiet" }, terms)];
}

function countsSentence(pair) {
  const [own, others] = pair.shares ?? [];
  const among = `Of ${about(pair.with_source)} ${byId("links").dataset.unit} with ${pair.source}`;
  const counts = `${among}, ${about(pair.both[0])} have ${pair.target}`;
  return own ? `${counts}: ${own}, against ${others} of the others.` : `${counts}.`;
}

function triangle(pair) {
  if (!isMediated(pair) || !pair.mediators.length) return [];
  const chip = (name, style) => element("span", { class: `chip ${style}` }, name);
  const picture = element(
    "div",
    { class: "triangle" },
    element("div", { class: "mediators" }, ...pair.mediators.map((name) => chip(name, "mediator"))),
    element("div", { class: "slants" }),
    chip(pair.source, "end"),
    element("span", { class: "side quiet" }, pair.group === "indirect" ? "little or no link of their own" : "a link of their own?"),
    chip(pair.target, "end"),
  );
  return pair.path.length > 3 ? [picture, element("p", {}, `Step by step: ${pair.path.join(" → ")}.`)] : [picture];
}

// Each measure's name and its value.
function measures(pair) {
  const mediators = listed(pair.mediators);
  const rows = [["Odds ratio, before adjusting", withInterval(pair.ror)]];
  if (pair.adjusted) {
    const among = pair.among_mediator ? `, among those with ${pair.mediators[0]}` : "";
    const allowed = mediators ? `for ${mediators}${among}` : "for record length and the like";
    rows.push([`Odds ratio, after adjusting ${allowed}`, withInterval(pair.adjusted)]);
  }
  if (pair.left !== undefined && mediators) {
    rows.push([`Share of the link left after adjusting for ${mediators}`, `${pair.left}%`]);
  }
  rows.push(
    [`PRR: how many times as common ${pair.target} is with ${pair.source}`, withInterval(pair.prr)],
    ["IC: doublings of the count that chance would give", withInterval(pair.ic)],
    ["Mutual information: bits that one tells of the other", pair.mi],
  );
  if (pair.sides) {
    rows.push([`The same for ${pair.source} and ${mediators}`, pair.sides[0]]);
    rows.push([`The same for ${pair.target} and ${mediators}`, pair.sides[1]]);
  }
  return rows;
}

function strength(pair) {
  const heading = element("h3", {}, "How strong is it?");
  if (!pair.ror) {
    return [heading, element("p", {}, "Its measures are withheld, since they would give a small count away.")];
  }
  const row = (tag, name, value) => element("tr", {}, element(tag, {}, name), element(tag, { class: "number" }, value));
  const table = element(
    "table",
    { class: "strength" },
    element("thead", {}, row("th", "Measure", "Value (interval)")),
    element("tbody", {}, ...measures(pair).map(([name, value]) => row("td", name, value))),
  );
  const rounding =
    "The unadjusted measures come from rounded counts, and their intervals are widened to allow for that. " +
    "So a small change on adjusting may be only the rounding.";
  return [heading, table, element("p", { class: "quiet" }, rounding)];
}
