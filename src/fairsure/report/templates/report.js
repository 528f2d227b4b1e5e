const setups = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const chosen = (id) => byId(id).selectedIndex;
// Plotly reads tags in labels, and users' names must stay text.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const percent = (value) => (value === null ? "none accepted" : value.toFixed(1) + "%");
const options = { displayModeBar: false, responsive: true };
const font = { family: "system-ui, sans-serif", size: 12 };

function fill(id, names, start) {
  byId(id).replaceChildren(...names.map((name) => new Option(name)));
  byId(id).selectedIndex = start;
}

function drawFront(setup, split, points) {
  const front = split.methods.map((_, m) => m).filter((m) => points.front[m]);
  front.sort((a, b) => points.aurc[a] - points.aurc[b]);
  const line = {
    name: "Pareto front", mode: "lines", hoverinfo: "skip",
    x: front.map((m) => points.aurc[m]), y: front.map((m) => points.fairness[m]),
    line: { color: "#8b949e", dash: "dot" },
  };
  const models = split.methods.map((name, m) => {
    const [color, symbol] = setup.looks[m];
    const bar = (spread) => ({ array: [spread[m]], color, thickness: 1, width: 0 });
    return {
      name: plain(name), mode: "markers", x: [points.aurc[m]], y: [points.fairness[m]],
      error_x: bar(points.aurc_spread), error_y: bar(points.fairness_spread),
      marker: { color, symbol, size: m === chosen("method") ? 18 : 11 },
      text: [plain(name)], customdata: [points.accuracy[m]],
      hovertemplate: "%{text}<br>fairness %{y:.1f}<br>accuracy %{customdata:.1f}%<br>mean error %{x:.2f}%<extra></extra>",
    };
  });
  return Plotly.react("front", [...models, line], {
    font, margin: { t: 10, r: 10, b: 50, l: 55 }, hovermode: "closest",
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    xaxis: { title: { text: "Mean error among accepted rows (AURC), %" }, zeroline: false, fixedrange: true },
    yaxis: { title: { text: "Fairness" }, zeroline: false, fixedrange: true },
  }, options);
}

function drawBars(id, title, groups, values, top, color) {
  const places = groups.map((_, g) => g);
  Plotly.react(id, [{
    type: "bar", orientation: "h", y: places, x: values.map((value) => value ?? 0),
    text: values.map(percent), textposition: "outside", cliponaxis: false, hoverinfo: "skip", marker: { color },
  }], {
    font, title: { text: title, font: { size: 14 } }, height: 80 + 30 * groups.length,
    margin: { t: 35, r: 45, b: 30, l: 10 },
    xaxis: { range: [0, top], ticksuffix: "%", fixedrange: true },
    yaxis: { tickvals: places, ticktext: groups.map(plain), autorange: "reversed", automargin: true, fixedrange: true, ticklabelstandoff: 6 },
  }, options);
}

function draw() {
  const setup = setups[chosen("setup")];
  const split = setup.splits[chosen("split")];
  const points = split.scores[chosen("score")];
  const m = chosen("method");
  const at = setup.coverages.indexOf(Number(byId("coverage").value));
  const [overall, ...risks] = points.risk[m];
  const gaps = points.risk_gap[m];
  byId("percent").value = setup.coverages[at] + "%";
  const top = Math.max(1, ...risks.flat());
  const abstained = points.accepted[m].slice(1).map((along) => (along[at] === null ? null : 100 - along[at]));
  drawBars("errors", "Errors among accepted rows", split.groups, risks.map((along) => along[at]), 1.05 * top, "#D55E00");
  drawBars("abstentions", "Rows abstained on", split.groups, abstained, 100, "#0072B2");
  let summary = "This model has no results yet.";
  if (overall[at] !== null) {
    summary = `Errors overall: ${percent(overall[at])}, against ${percent(overall.at(-1))} with no abstention.`;
    if (gaps[at] !== null) {
      summary += ` Gap between the best and the worst group: ${gaps[at].toFixed(1)} points, against ${gaps.at(-1).toFixed(1)}.`;
      if (overall[at] < overall.at(-1) && gaps[at] - gaps.at(-1) >= setup.wider_by) {
        summary += " Warning: abstention lowers the overall error here but widens the gap.";
      }
    }
    if (split.hidden_groups) summary += ` The ${split.hidden_groups} groups with the fewest errors are not drawn.`;
  }
  byId("summary").textContent = summary;
  return drawFront(setup, split, points);
}

function start() {
  const setup = setups[chosen("setup")];
  fill("split", setup.splits.map((split) => split.name), 0);
  fill("score", setup.scores, setup.score);
  fill("method", setup.splits[0].methods, 0);
  return draw();
}

fill("setup", setups.map((setup) => setup.title), 0);
byId("setup").addEventListener("change", start);
for (const id of ["split", "score", "method", "coverage"]) byId(id).addEventListener("input", draw);
start().then((plot) => plot.on("plotly_click", (event) => {
  byId("method").selectedIndex = event.points[0].curveNumber;
  draw();
}));
