// The sensor list. It is hidden on a site with one sensor.

import { createElement, createIndexBadge, createSensorAnchor, getElement, setChildren } from "./dom.js";
import { formatConcentration, formatCount, isAnswerCurrent, POLLUTANT_LABELS } from "./format.js";

const FAULT_LABELS = { stale: "Silent", channels_disagree: "Channels disagree", flat: "Reads next to nothing" };

const collator = new Intl.Collator("en", { numeric: true });
const getAirSeverity = ({ answer }) => (answer.status === "poor" ? 2e6 : answer.unconfirmed ? 1e6 : 0) + (answer.index ?? -1);
const getFaultSeverity = ({ broken, health }) => broken + (health !== "ok");
const COMPARATORS = {
  name: () => 0,
  air: (left, right) => getAirSeverity(right) - getAirSeverity(left),
  faults: (left, right) => getFaultSeverity(right) - getFaultSeverity(left),
};

export function renderSite(status, { sensors, total, broken, found }, selectedSensor) {
  const isMultiSensor = total > 1;
  document.body.classList.toggle("multi-sensor", isMultiSensor);
  getElement("site").hidden = getElement("sensor-select").hidden = !isMultiSensor;
  if (!isMultiSensor) return;

  const sorted = [...sensors].sort((left, right) => collator.compare(left.sensor, right.sensor));
  const names = new Set([...sorted.map(({ sensor }) => sensor), selectedSensor]);
  setChildren("sensor-select", [...names].map((name) => new Option(name, name)));
  getElement("sensor-select").value = selectedSensor;

  const health = broken ? createElement("b.bad", `${broken} not working`) : "all working";
  setChildren("sensor-count", `${formatCount(total, "sensor")}, `, health, ". Bars show the index for the next 48 hours.");
  const query = getElement("filter").value.trim().toLowerCase();
  const matches = sorted
    .filter(({ sensor, group }) => `${sensor} ${group}`.toLowerCase().includes(query))
    .sort(COMPARATORS[getElement("order").value]);
  setChildren(
    "sensors",
    matches.map((summary) => createSensorLink(status, summary, summary.sensor === selectedSensor)),
    found > sensors.length && createElement("p.note", `And ${found - sensors.length} more: find them by name.`),
    !matches.length && createElement("p.note", "No sensor or group has that name."),
  );
}

function createSensorLink({ standard, time }, summary, isSelected) {
  const answer = isAnswerCurrent(summary.answer, time) ? summary.answer : null;
  const forecast = answer && !summary.broken && !summary.forecast?.stale ? summary.forecast : null;
  const pollutantLabel = answer?.pollutant && answer.pollutant !== "pm25" ? `${POLLUTANT_LABELS[answer.pollutant]} ` : "";
  const concentration = answer?.concentration ?? answer?.readings[answer.pollutant];
  const faultLabel = FAULT_LABELS[summary.health] ?? summary.health[0].toUpperCase() + summary.health.slice(1);
  const placeholder = summary.broken ? createElement("small.outlook.bad", faultLabel) : createElement("small.outlook", "No fresh forecast");
  const link = createSensorAnchor(
    summary.sensor,
    createElement("span.name", summary.sensor, summary.group && createElement("small", ` ${summary.group}`)),
    createElement("small", concentration != null && `${pollutantLabel}${formatConcentration(concentration)} µg/m³`),
    createIndexBadge(standard, answer?.index, answer?.unconfirmed ? "?" : "–"),
    forecast ? createCategoryStrip(standard, forecast.overall_levels ?? forecast.levels) : placeholder,
  );
  link.title = summary.reason;
  if (isSelected) link.setAttribute("aria-current", "true");
  return link;
}

/** Create a bar with one colour per hour. `levels` are positions in `categories`. */
function createCategoryStrip({ categories }, levels) {
  const strip = createElement("span.strip.outlook");
  const stops = levels.flatMap((level, hour) =>
    level === levels[hour + 1] ? [] : `${categories[level]?.colour ?? "var(--border)"} 0 ${(100 * (hour + 1)) / levels.length}%`,
  );
  strip.style.background = `linear-gradient(to right, ${stops})`;
  return strip;
}
