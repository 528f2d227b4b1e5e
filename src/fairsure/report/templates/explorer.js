// The report's interactive section. The reader picks a model, an uncertainty score, a test set and a
// level of review, which is how many of the least certain rows go to a person. It then shows the
// wrong automatic decisions in each cell (one class in one group), beside the plot of front.js.
// The controls are the only state, and everything is drawn from them, so the two cannot disagree.
//
// The data comes from explorer.py, with one entry for each setup (a data set with a model):
//   title, scores, labels, colours: the names of the setup and its scores, and each method's look
//   score: the index of the score to start with
//   measure, lower_is_fairer: the name and direction of the plot's fairness axis
//   is_cut: whether some scores and test sets were left out, to keep the page small
//   splits[].scores[]: for each test set and score, the plot's `points` (one per method) and `ranges`
//   policy: null, or the model and review rule chosen for deployment, with the index of its `method`,
//     its `role` in words, and whether its threshold is `certified` or was `refuted` by held-out rows
// The policy, and each point's `served`, hold one model's results at every level of review:
//   name, rows: the model's name and its number of test rows
//   at: the level that would be deployed
//   levels: for each level, the percent reviewed, the accuracy and the fairness, in one string
//   gap_groups: for each level, the two groups behind the largest gap, or nothing if that is not shown
//   cells: each cell's `title`, `rows`, word for an `error`, and whether it is too `tiny` to compare
//   by_cell: for each level, a string with four numbers for each cell (see readCellRates)
const setups = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const selectedIndex = (id) => byId(id).selectedIndex;
const CELLS_SHOWN = 10; // the other cells open on a click
const NUMBERS_PER_CELL = 4;

function fillMenu(id, names, initialIndex) {
  byId(id).replaceChildren(...names.map((name) => new Option(name)));
  byId(id).selectedIndex = initialIndex;
}

// Reads the controls. `method` is the index of the selected model's point, and `results` is that
// model's results by level, or null. The policy, if there is one, is first in the menu of models.
function readSelection() {
  const setup = setups[selectedIndex("setup")];
  const { points, ranges } = setup.splits[selectedIndex("split")].scores[selectedIndex("score")];
  const method = selectedIndex("model") - (setup.policy ? 1 : 0);
  if (method < 0) return { setup, points, ranges, method: setup.policy.method, results: setup.policy, isPolicy: true };
  return { setup, points, ranges, method, results: points[method].served, isPolicy: false };
}

// Lists each cell's rates at one level, as percentages in text: its rows that are reviewed, those
// that get a wrong automatic decision (`missed`), and the ends of the latter's 95% interval.
function readCellRates(results, level) {
  const numbers = results.by_cell[level].split(" ");
  return results.cells.map((_, index) => {
    const [reviewed, missed, low, high] = numbers.slice(NUMBERS_PER_CELL * index, NUMBERS_PER_CELL * (index + 1));
    return { reviewed, missed, low, high };
  });
}

// Builds one cell's bar, with a whisker for its interval. A rate of `axisEnd` fills the width.
function buildBar(cell, { reviewed, missed, low, high }, axisEnd) {
  const segment = (className, from, to) =>
    htmlElement("i", { className, style: `left:${(100 * from) / axisEnd}%;width:${(100 * (to - from)) / axisEnd}%` });
  const details = `${cell.rows.toLocaleString("en")} rows${cell.tiny ? ", too few" : ""}, ${reviewed}% reviewed`;
  return htmlElement("li", {},
    htmlElement("span", { className: "name" }, `${cell.title} `, htmlElement("small", {}, details)),
    htmlElement("span", { className: "track" }, segment("fill", 0, missed), segment("whisker", low, high)),
    htmlElement("span", { className: "value" }, htmlElement("b", {}, `${missed}%`), " ", htmlElement("small", {}, cell.error),
      htmlElement("small", { className: "interval" }, `interval ${low} to ${high}`)));
}

// Builds every cell's bar. The axis is fitted to the first level, so it stays put as the slider moves.
function buildBars(results, level) {
  const intervalEnds = readCellRates(results, 0).map((rates, index) => (results.cells[index].tiny ? 0 : rates.high));
  const axisEnd = Math.max(1, ...intervalEnds);
  return readCellRates(results, level).map((rates, index) => buildBar(results.cells[index], rates, axisEnd));
}

// Draws the sentence on the selected model's overall results at the slider's level, and its bars.
function drawCells({ setup, results, isPolicy }) {
  const level = Number(byId("level").value);
  let bars = [];
  let summary = "This model has no results by cell here; see the tables.";
  if (results) {
    bars = buildBars(results, level);
    const [review, accuracy, fairness] = results.levels[level].split(" ");
    const between = results.gap_groups[level] ? ` (between ${results.gap_groups[level]})` : "";
    const otherRows = !isPolicy && setup.policy && selectedIndex("split") === 0 && results.rows !== setup.policy.rows;
    const isCertified = isPolicy && results.certified && level === results.at;
    const caveat = results.refuted ? ", but the test rows speak against it" : "";
    summary = `${results.name}: ${review}% of ${results.rows.toLocaleString("en")} test rows go to review. `
      + `Accuracy of the rest: ${accuracy}%. ${setup.measure}${Number(review) ? ", after review" : ""}: ${fairness}${between}. `
      + (otherRows ? `The policy is measured on ${setup.policy.rows.toLocaleString("en")} of these rows. ` : "")
      + (isCertified ? `This is the certified threshold${caveat}.` : "No guarantee covers this setting.");
    byId("level").ariaValueText = `${review}%`;
  }
  byId("summary").textContent = summary;
  byId("cells-title").textContent = results ? `Wrong automatic decisions: ${results.name}` : "";
  byId("cells").replaceChildren(...bars.slice(0, CELLS_SHOWN));
  byId("rest").hidden = bars.length <= CELLS_SHOWN;
  byId("rest").firstChild.textContent = `The other ${bars.length - CELLS_SHOWN} cells`;
  byId("rest").lastChild.replaceChildren(...bars.slice(CELLS_SHOWN));
}

// Draws the scatter plot and its caption. `point.shown` has a point's coordinates as text, if it has any.
function drawPlot({ setup, points, ranges, method }) {
  // Drawing replaces the points' buttons, so one that has the keyboard's focus must get it back.
  const focusedId = document.activeElement.id;
  const xTitle = `RC-AUC of ${setup.scores[selectedIndex("score")]} (lower is more reliable)`;
  drawScatterPlot(byId("front"), setup, points, ranges, xTitle, method, pickPoint);
  if (focusedId.startsWith(POINT_ID_PREFIX)) byId(focusedId)?.focus();
  const point = points[method];
  const seedsSentence = point.seeds > 1 ? `Each point is a mean over seeds; ${point.name} has ${point.seeds}. ` : "";
  byId("front-caption").textContent = seedsSentence
    + (point.shown ? `${point.name}: RC-AUC ${point.shown[0]}; ${setup.measure.toLowerCase()} ${point.shown[1]}. ` : "")
    + "Further up is fairer. A ring marks a model that no other beats on both counts, and a grey disc the selected one."
    + (byId("front").querySelector(".far") ? " A hollow point is off the scale." : "")
    + (setup.is_cut ? " For the page's size, other scores and test sets are only in the tables." : "");
}

// Redraws the whole section from the controls.
function draw() {
  const selection = readSelection();
  byId("notice").hidden = true;
  byId("level").disabled = !selection.results;
  byId("level").max = selection.results ? selection.results.levels.length - 1 : 0;
  drawCells(selection);
  drawPlot(selection);
}

// Selects a method's own model. A level of review belongs to one model, so it starts with no review.
function selectMethod(method) {
  byId("model").selectedIndex = method + (readSelection().setup.policy ? 1 : 0);
  byId("level").value = 0;
  draw();
}

// Handles a click on a point. A click on the selected point changes nothing.
function pickPoint(method) {
  if (method !== readSelection().method) selectMethod(method);
}

// Fills the menus for the selected setup, and shows its policy, or its first model if it has none.
function resetControls() {
  const setup = setups[selectedIndex("setup")];
  const names = setup.splits[0].scores[0].points.map((point) => point.name);
  fillMenu("model", setup.policy ? [`${setup.policy.role}: ${setup.policy.name}`, ...names] : names, 0);
  fillMenu("score", setup.scores, setup.score);
  fillMenu("split", setup.splits.map((split) => split.name), 0);
  byId("home").hidden = !setup.policy;
  byId("level").max = 100; // so that the slider accepts the next value; draw sets the true maximum
  byId("level").value = setup.policy ? setup.policy.at : 0;
  draw();
}

function onModelChange() {
  const { isPolicy, method } = readSelection();
  if (isPolicy) resetControls();
  else selectMethod(method);
}

// The policy has only one score and one test set. For another, its model is shown in its place, and a
// notice says so.
function onScoreOrTestSetChange() {
  const { isPolicy, method, setup } = readSelection();
  if (!isPolicy) return draw();
  selectMethod(method);
  byId("notice").textContent = `The policy has its own rule for review, and was tested only on ${setup.splits[0].name}. `
    + `This is now its model without that rule. “${byId("home").textContent}” returns to it.`;
  byId("notice").hidden = false;
}

fillMenu("setup", setups.map((setup) => setup.title), 0);
byId("setup").onchange = resetControls;
byId("home").onclick = resetControls;
byId("model").onchange = onModelChange;
byId("score").onchange = onScoreOrTestSetChange;
byId("split").onchange = onScoreOrTestSetChange;
byId("level").oninput = draw;
addEventListener("resize", draw);
addEventListener("pageshow", draw);
resetControls();
