// The days ahead: each day's index and its causes. A sensor with only PM2.5 gets no overall index.

import { createElement, createIndexBadge, setChildren } from "./dom.js";
import {
  capitalize, formatConcentration, formatDayAndMonth, formatPollutants, formatProbability, formatTimeOfDay, formatWeekday, POLLUTANT_LABELS,
} from "./format.js";

const MAX_DRIVERS = 2;
const MAX_LISTED_CATEGORIES = 3;

/** Render the days of `detail`, or nothing if `forecast` is null. */
export function renderDays(status, detail, forecast) {
  const days = forecast ? detail.days.filter(({ date }) => date >= status.time.slice(0, 10)) : [];
  const covered = Object.keys(days.at(-1)?.overall?.indices ?? {});
  const measured = Object.keys(detail?.answer.readings ?? {});
  const omitted = measured.filter((pollutant) => !covered.includes(pollutant));
  const isOverall = covered.some((pollutant) => pollutant !== "pm25");
  const hasGases = measured.some((pollutant) => !pollutant.startsWith("pm"));
  const cards = days.map((day) =>
    isOverall && day.overall ? createOverallCard(status, day) : day.mean !== null && createPm25Card(status, day, forecast.threshold, hasGases),
  );
  setChildren("days", cards);
  setChildren(
    "outlook",
    forecast && detail.explanation && createElement("p", isOverall && "For PM2.5: ", detail.explanation),
    isOverall &&
      createElement("p.note", `The overall index covers ${formatPollutants(covered)}`, omitted.length > 0 && `, but not ${formatPollutants(omitted)}`, "."),
  );
}

const createFigure = (label, value) => createElement("p.figure", createElement("small", label), createElement("b", value));

function createHeading(status, day) {
  const dayOffset = (new Date(day.date) - new Date(status.time.slice(0, 10))) / 86_400_000;
  const dayName = ["Today", "Tomorrow"][dayOffset] ?? formatWeekday(day.date, "long");
  return createElement("h2", dayName, " ", createElement("small", formatDayAndMonth(day.date)));
}

const createDriverList = ({ drivers }, subject) =>
  createElement(
    "div.drivers",
    drivers.slice(0, MAX_DRIVERS).map(({ effect, cause }) =>
      createElement("p.note", createElement(effect > 0 ? "b.bad" : "b.good", `${subject}${effect > 0 ? "↑" : "↓"} `), capitalize(cause)),
    ),
  );

function createPm25Card(status, day, threshold, hasGases) {
  return createElement(
    "div.card.day",
    createHeading(status, day),
    createElement("p.category", createIndexBadge(status.standard, day.index), day.category, hasGases && " for PM2.5"),
    createElement("p.note", "PM2.5 in µg/m³"),
    createFigure("Mean", formatConcentration(day.mean)),
    createFigure("Likely", `${Math.round(day.low)} to ${Math.round(day.high)}`),
    // `peak` is never below `mean`, so where they are equal it is not the value of any hour.
    day.peak > day.mean
      ? createFigure(`Peak at ${formatTimeOfDay(day.peak_time)}`, formatConcentration(day.peak))
      : createFigure("No clear peak"),
    createFigure(`Chance of a mean over ${Math.round(threshold)}`, formatProbability(day.chance)),
    createDriverList(day, ""),
  );
}

function createOverallCard(status, day) {
  const { index, category, pollutant, indices, chances } = day.overall;
  const entries = Object.entries(chances);
  const likeliest = entries.toSorted((left, right) => right[1] - left[1]).slice(0, MAX_LISTED_CATEGORIES);
  const listed = entries.filter((entry) => likeliest.includes(entry) && entry[1] > 0);
  const subIndices = Object.entries(indices).toSorted((left, right) => right[1] - left[1]);
  return createElement(
    "div.card.day.overall",
    createHeading(status, day),
    createElement("p.category", createIndexBadge(status.standard, index), category),
    createElement("p", "Mainly ", createElement("b", POLLUTANT_LABELS[pollutant])),
    createProbabilityBar(status.standard, entries),
    listed.map(([name, probability]) => createFigure(name, formatProbability(probability))),
    createDriverList(day, "PM2.5 "),
    createElement("p.note.indices", subIndices.map(([name, value]) => createElement("span", `${capitalize(POLLUTANT_LABELS[name])} `, createElement("b", value)))),
  );
}

/** Create a bar with a segment for each [category name, probability] of `entries`. */
function createProbabilityBar({ categories }, entries) {
  const segments = entries.filter(([, probability]) => probability > 0).map(([name, probability]) => {
    const segment = Object.assign(createElement("span"), { title: `${name}: ${formatProbability(probability)}` });
    Object.assign(segment.style, { flexGrow: probability, background: categories.find((category) => category.name === name).colour });
    return segment;
  });
  return createElement("p.chances", segments);
}
