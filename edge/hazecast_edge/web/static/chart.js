// The chart of history and forecast over the category colours. The x value is a row index into the API's `hours`.

import { createElement, findCategory, getElement, setChildren } from "./dom.js";
import { capitalize, formatConcentration, formatDayAndMonth, formatProbability, formatTimeOfDay, formatWeekday, POLLUTANT_LABELS } from "./format.js";
import { describeWeather, drawWeatherStrip, hasWeather, WEATHER_STRIP_HEIGHT } from "./weather.js";

const NARROW_WIDTH = 560;
const INDEX_STRIP_HEIGHT = 7;
const FONT = "system-ui, sans-serif";

// `hours` has the columns of `view`, which is "overall" or a pollutant. `bounds` are where its categories end.
let plot, hours, view, bounds, standard, nowPosition, selectedView;

const getCssVariable = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const isPresent = (value) => value !== null;
const isNarrow = () => getElement("chart").clientWidth < NARROW_WIDTH;
const getWeatherHeight = () => (hours && hasWeather(hours) ? WEATHER_STRIP_HEIGHT : 0);
const getPlotSize = () => ({ width: getElement("chart").clientWidth, height: (isNarrow() ? 240 : 320) + getWeatherHeight() });
const findFirstReading = ({ time, observed, withheld, newest }) =>
  time.findIndex((_, row) => isPresent(observed[row] ?? withheld[row] ?? newest[row]));

/** Return the columns of each view that has a reading, by name. The overall index comes first. */
function listViews({ pollutants, overall, ...pm25 }) {
  const views = { pm25, ...Object.fromEntries(Object.entries(pollutants).map(([name, columns]) => [name, { ...pm25, ...columns }])) };
  const entries = Object.entries(views).filter(([, columns]) => findFirstReading(columns) >= 0);
  if (!overall || !overall.index.some(isPresent)) return new Map(entries);
  const firstLead = Object.values(overall.chances)[0].findIndex(isPresent);
  const nulls = pm25.time.map(() => null);
  const selectRows = (isForecast) => overall.index.map((index, row) => (row >= firstLead === isForecast ? index : null));
  const columns = { observed: selectRows(false), p50: selectRows(true), p10: nulls, p90: nulls, withheld: nulls, newest: nulls };
  return new Map([["overall", { ...pm25, ...overall, ...columns }], ...entries]);
}

const getViewLabel = (name) => (name === "overall" ? "Overall index" : capitalize(POLLUTANT_LABELS[name]));

function renderTabs(status, detail, names) {
  const createTab = (name) => Object.assign(createElement("button", getViewLabel(name)), { value: name, ariaPressed: name === view });
  setChildren("chart-tabs", names.length > 1 && names.map(createTab));
  getElement("chart-tabs").onclick = ({ target: { value } }) => {
    if (!value) return;
    selectedView = value;
    renderChart(status, detail);
    getElement("chart-tabs").querySelector("[aria-pressed=true]").focus();
  };
}

export function renderChart(status, detail) {
  const views = detail ? listViews(detail.hours) : new Map();
  getElement("hours").hidden = !views.size;
  if (!views.size) return;
  // The overall index is of screened hours, so only the pollutant's own view shows a rise that is not in it yet.
  const { pollutant, status: airStatus, unconfirmed } = detail.answer;
  view = [selectedView, (airStatus === "poor" || unconfirmed) && pollutant, ...views.keys()].find((name) => views.has(name));
  hours = views.get(view);
  ({ standard } = status);
  bounds = view === "overall" ? standard.categories.map(({ top_index }) => top_index) : standard.bounds[view];
  if (view === "pm25") bounds = standard.categories.map(({ top_pm25 }) => top_pm25);
  setChildren("chart-title", `${getViewLabel(view)} by the hour `, view !== "overall" && createElement("small", "µg/m³"));
  renderTabs(status, detail, [...views.keys()]);
  nowPosition = (new Date(status.time) - new Date(hours.time[0])) / 3_600_000 - 0.5; // a point is the centre of its hour
  document.querySelector(".legend .withheld").hidden = !hours.withheld.some(isPresent);
  document.querySelector(".legend .newest").hidden = !hours.newest.some(isPresent);
  document.querySelector(".legend .forecast").hidden = !hours.p50.some(isPresent);
  document.querySelector(".legend .band").hidden = !hours.p90.some(isPresent);
  document.querySelector(".legend .wind").hidden = !hours.wind_speed.some(isPresent);
  document.querySelector(".legend .rain").hidden = !hours.rain.some(Boolean);

  // The forecast series start at the origin's observation, so that the lines connect.
  const originRow = hours.p50.findIndex(isPresent) - 1;
  const connectToOrigin = (column) => column.map((value, row) => (row === originRow ? hours.observed[row] : value));
  const data = [[...hours.time.keys()], ...[hours.p90, hours.p10, hours.p50].map(connectToOrigin), hours.observed, hours.withheld, hours.newest];
  if (!plot) return void (plot = new uPlot(createPlotOptions(), data, getElement("chart")));
  if (plot.height !== getPlotSize().height) plot.setSize(getPlotSize());
  plot.setData(data);
}

function createPlotOptions() {
  const axis = { stroke: () => getCssVariable("muted"), font: `12px ${FONT}`, ticks: { show: false } };
  const grid = { stroke: () => `${getCssVariable("muted")}30`, width: 1 };
  const bandEdge = { width: 0, points: { show: false } };
  const createPoints = (colour) => ({ show: true, size: 5, stroke: () => getCssVariable(colour), fill: () => getCssVariable(colour) });
  return {
    ...getPlotSize(),
    padding: [20, 4, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    scales: {
      x: { time: false, range: getXRange },
      y: { range: (_, minimum, maximum) => [0, 1.08 * Math.max(maximum, view === "overall" ? 3 : 10)] },
    },
    axes: [
      { ...axis, grid, size: () => 16 + INDEX_STRIP_HEIGHT + getWeatherHeight(), splits: findMidnights, values: () => [] },
      { ...axis, grid: { show: false }, size: 48, gap: 4, space: 36 },
    ],
    series: [
      {},
      bandEdge,
      bandEdge,
      { stroke: () => getCssVariable("blue"), width: 2.5, points: { show: false } },
      { stroke: () => getCssVariable("text"), width: 1.75, points: { ...createPoints("text"), show: false, filter: findIsolatedRows } },
      { paths: () => null, points: createPoints("red") },
      { paths: () => null, points: { ...createPoints("orange"), size: 9 } },
    ],
    bands: [{ series: [1, 2], fill: () => `${getCssVariable("blue")}38` }],
    hooks: {
      drawClear: [drawCategories],
      draw: [drawIndexStrip, drawDayLabels, drawWeather, drawNowMarker],
      setCursor: [renderReadout],
      setData: [renderReadout],
    },
  };
}

/** Skip the empty history of a new sensor, and all but 30 hours of history on a narrow screen. */
const getFirstVisibleRow = () => Math.max(0, findFirstReading(hours) - 6, isNarrow() ? hours.p50.findIndex(isPresent) - 30 : 0);

const getXRange = () => [getFirstVisibleRow() - 0.5, hours.time.length - 0.5];

/** Return the observed rows between two gaps, which a line cannot show. */
const findIsolatedRows = () =>
  hours.observed.flatMap((value, row, values) => (isPresent(value) && values[row - 1] == null && values[row + 1] == null ? row : []));

const findMidnights = () =>
  hours.time
    .flatMap((time, row) => (row && time.slice(0, 10) !== hours.time[row - 1].slice(0, 10) ? row - 0.5 : []))
    .filter((position) => position >= getFirstVisibleRow());

function drawText({ ctx }, text, x, y, align, colour, weight = 400) {
  Object.assign(ctx, { font: `${weight} ${11.5 * uPlot.pxRatio}px ${FONT}`, fillStyle: colour, textAlign: align, textBaseline: "bottom" });
  ctx.fillText(text, x, y);
}

/** Wrap `draw` in a hook that restores the canvas state, which uPlot caches. */
function createDrawHook(draw) {
  return (chart) => {
    chart.ctx.save();
    draw(chart, chart.bbox, (row) => chart.valToPos(row, "x", true), uPlot.pxRatio);
    chart.ctx.restore();
  };
}

const drawCategories = createDrawHook((chart, { left, top, width, height }, _, pixelRatio) => {
  let bottom = top + height;
  for (const [position, { name, colour }] of bounds ? standard.categories.entries() : []) {
    const upper = bounds[position] == null ? top : Math.max(top, Math.round(chart.valToPos(bounds[position], "y", true)));
    Object.assign(chart.ctx, { globalAlpha: Number(getCssVariable("category-opacity")), fillStyle: colour });
    chart.ctx.fillRect(left, upper, width, bottom - upper);
    chart.ctx.globalAlpha = 0.9;
    if (!isNarrow() && bottom - upper >= 17 * pixelRatio) {
      drawText(chart, name, left + 6 * pixelRatio, upper + 16 * pixelRatio, "left", getCssVariable("muted"));
    }
    bottom = upper;
  }
});

const drawIndexStrip = createDrawHook(({ ctx }, { top, height }, toPixelX, pixelRatio) => {
  for (let row = getFirstVisibleRow(); row < hours.index.length; row++) {
    const [left, right] = [row - 0.5, row + 0.5].map((position) => Math.round(toPixelX(position)));
    ctx.fillStyle = isPresent(hours.index[row]) ? findCategory(standard, hours.index[row]).colour : getCssVariable("border");
    ctx.fillRect(left, top + height, right - left, INDEX_STRIP_HEIGHT * pixelRatio);
  }
});

const drawDayLabels = createDrawHook((chart, { top, height }, toPixelX, pixelRatio) => {
  const [start, stop] = getXRange();
  const boundaries = [start, ...findMidnights(), stop];
  const y = top + height + (INDEX_STRIP_HEIGHT + 16) * pixelRatio;
  boundaries.slice(1).forEach((end, day) => {
    const [width, time] = [(toPixelX(end) - toPixelX(boundaries[day])) / pixelRatio, hours.time[end - 0.5]];
    const label = width > 80 ? `${formatWeekday(time)} ${formatDayAndMonth(time)}` : formatWeekday(time);
    if (width > 30) drawText(chart, label, toPixelX((boundaries[day] + end) / 2), y, "center", getCssVariable("muted"));
  });
});

const drawWeather = createDrawHook((chart, { top, height }, toPixelX, pixelRatio) => {
  if (!hasWeather(hours)) return;
  const y = top + height + (INDEX_STRIP_HEIGHT + 16) * pixelRatio;
  const colours = { wind: getCssVariable("muted"), rain: getCssVariable("blue") };
  drawWeatherStrip(chart.ctx, hours, getFirstVisibleRow(), toPixelX, y, pixelRatio, colours);
});

const drawNowMarker = createDrawHook((chart, { top, height }, toPixelX, pixelRatio) => {
  const [start, stop] = getXRange();
  if (nowPosition < start || nowPosition > stop - 2) return;
  chart.ctx.fillStyle = getCssVariable("muted");
  chart.ctx.fillRect(Math.round(toPixelX(nowPosition)), top, pixelRatio, height);
  drawText(chart, "Now", toPixelX(nowPosition), top - 3 * pixelRatio, "center", getCssVariable("text"), 600);
});

/** Show the values of the hour under the cursor. */
function renderReadout({ cursor: { idx: row } }) {
  if (row == null || row >= hours.time.length) {
    return setChildren("chart-readout", "The strip under the chart is each hour's index. Point at an hour for its figures.");
  }
  const [time, observed, withheld, p10, p50, p90, index] = ["time", "observed", "withheld", "p10", "p50", "p90", "index"].map(
    (column) => hours[column][row],
  );
  const timeText = `${formatWeekday(time)} ${formatDayAndMonth(time)}, ${formatTimeOfDay(time)}: `;
  const indexText = isPresent(index) && `index ${index}, ${findCategory(standard, index).name}`;
  const valueText =
    (isPresent(observed) && `${observed} µg/m³ measured`) ||
    (isPresent(withheld) && `${withheld} µg/m³ read, but withheld`) ||
    (isPresent(p10) && `about ${formatConcentration(p50)} µg/m³, likely ${formatConcentration(p10)} to ${formatConcentration(p90)}`) ||
    "no reading";
  const parts =
    view === "overall"
      ? [indexText ? `${indexText}, mainly ${POLLUTANT_LABELS[hours.pollutant[row]]}` : "no index", describeChances(row)]
      : [valueText, isPresent(hours.newest[row]) && `newest reading ${hours.newest[row]} µg/m³`, indexText];
  setChildren("chart-readout", timeText, [...parts, describeWeather(hours, row)].filter(Boolean).join(" · "));
}

function describeChances(row) {
  const likely = Object.entries(hours.chances).filter(([, column]) => column[row] >= 0.05);
  return likely.map(([name, column]) => `${formatProbability(column[row])} ${name}`).join(", ");
}

new ResizeObserver(() => {
  const size = getPlotSize();
  if (plot && size.width && size.width !== plot.width) {
    plot.setSize(size);
    plot.setData(plot.data);
  }
}).observe(getElement("chart"));
matchMedia("(prefers-color-scheme: dark)").onchange = () => plot?.redraw();
