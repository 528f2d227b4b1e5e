// Everything is drawn from the controls alone, so the two cannot disagree.
const setups = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const chosen = (id) => byId(id).selectedIndex;
const CELLS_SHOWN = 10;

function fill(id, names, start) {
  byId(id).replaceChildren(...names.map((name) => new Option(name)));
  byId(id).selectedIndex = start;
}

// The policy, where there is one, is the first entry of the models.
function state() {
  const setup = setups[chosen("setup")];
  const { points, ranges } = setup.splits[chosen("split")].scores[chosen("score")];
  const method = chosen("model") - (setup.policy ? 1 : 0);
  if (method < 0) return { setup, points, ranges, method: setup.policy.method, served: setup.policy, isPolicy: true };
  return { setup, points, ranges, method, served: points[method].served, isPolicy: false };
}

function bar(cell, [reviewed, missed, low, high], top) {
  const piece = (className, from, to) =>
    element("i", { className, style: `left:${(100 * from) / top}%;width:${(100 * (to - from)) / top}%` });
  const facts = `${cell.rows.toLocaleString("en")} rows${cell.tiny ? ", too few" : ""}, ${reviewed}% reviewed`;
  return element("li", {},
    element("span", { className: "name" }, `${cell.title} `, element("small", {}, facts)),
    element("span", { className: "track" }, piece("fill", 0, missed), piece("whisker", low, high)),
    element("span", { className: "value" }, element("b", {}, `${missed}%`), " ", element("small", {}, cell.error),
      element("small", { className: "interval" }, `interval ${low} to ${high}`)));
}

function drawCells({ setup, served, isPolicy }) {
  const level = Number(byId("level").value);
  let [bars, summary] = [[], "This model has no results by cell here; see the tables."];
  if (served) {
    const figures = (at, c) => at.slice(4 * c, 4 * c + 4);
    const [now, unreviewed] = [level, 0].map((at) => served.by_cell[at].split(" "));
    const top = Math.max(1, ...served.cells.map((cell, c) => (cell.tiny ? 0 : figures(unreviewed, c)[3])));
    bars = served.cells.map((cell, c) => bar(cell, figures(now, c), top));
    const [review, accuracy, fairness] = served.levels[level].split(" ");
    const isCertified = isPolicy && served.certified && level === served.at;
    const doubt = served.refuted ? ", but the test rows speak against it" : "";
    summary = `${served.name}: ${review}% of ${served.rows.toLocaleString("en")} test rows go to review. `
      + `Accuracy of the rest: ${accuracy}%. ${setup.measure}${Number(review) ? ", after review" : ""}: ${fairness}. `
      + (isCertified ? `This is the certified threshold${doubt}.` : "No guarantee covers this setting.");
    byId("level").ariaValueText = `${review}%`;
  }
  byId("summary").textContent = summary;
  byId("cells-title").textContent = served ? `Wrong automatic decisions: ${served.name}` : "";
  byId("cells").replaceChildren(...bars.slice(0, CELLS_SHOWN));
  byId("rest").hidden = bars.length <= CELLS_SHOWN;
  byId("rest").firstChild.textContent = `The other ${bars.length - CELLS_SHOWN} cells`;
  byId("rest").lastChild.replaceChildren(...bars.slice(CELLS_SHOWN));
}

function draw() {
  const now = state();
  const { setup, points, ranges, method } = now;
  byId("level").disabled = !now.served;
  byId("level").max = now.served ? now.served.levels.length - 1 : 0;
  drawCells(now);
  const focused = document.activeElement.id;
  const across = `RC-AUC of ${setup.scores[chosen("score")]} (lower is more reliable)`;
  drawFront(byId("front"), setup, points, ranges, across, method, pick);
  if (focused.startsWith("point-")) byId(focused)?.focus();
  const point = points[method];
  const seeds = point.seeds > 1 ? `Each point is a mean over seeds; ${point.name} has ${point.seeds}. ` : "";
  byId("front-caption").textContent = seeds
    + (point.shown ? `${point.name}: RC-AUC ${point.shown[0]}; ${setup.measure.toLowerCase()} ${point.shown[1]}. ` : "")
    + "Further up is fairer. A ring marks a model that no other beats on both counts, and a grey disc the selected one."
    + (byId("front").querySelector(".far") ? " A hollow point is off the scale." : "")
    + (setup.is_cut ? " For the page's size, other scores and test sets are only in the tables." : "");
}

// A level of review belongs to one model, so another model starts with none.
function show(method) {
  byId("model").selectedIndex = method + (state().setup.policy ? 1 : 0);
  byId("level").value = 0;
  draw();
}

function pick(method) {
  if (method !== state().method) show(method);
}

function home() {
  const setup = setups[chosen("setup")];
  const names = setup.splits[0].scores[0].points.map((point) => point.name);
  fill("model", setup.policy ? [`${setup.policy.role}: ${setup.policy.name}`, ...names] : names, 0);
  fill("score", setup.scores, setup.score);
  fill("split", setup.splits.map((split) => split.name), 0);
  byId("home").hidden = !setup.policy;
  byId("level").max = 100;
  byId("level").value = setup.policy ? setup.policy.at : 0;
  draw();
}

fill("setup", setups.map((setup) => setup.title), 0);
byId("setup").onchange = byId("home").onclick = home;
byId("model").onchange = () => (state().isPolicy ? home() : show(state().method));
// The policy has one score and one test set. With another, it is just its model.
byId("score").onchange = byId("split").onchange = () => (state().isPolicy ? show(state().method) : draw());
byId("level").oninput = draw;
addEventListener("resize", draw);
addEventListener("pageshow", draw);
home();
