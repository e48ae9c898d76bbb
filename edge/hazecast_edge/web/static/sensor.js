// The sensor view: current conditions and forecast skill.

import { renderDays } from "./days.js";
import { createElement, createIndexBadge, createLink, createSensorAnchor, setChildren } from "./dom.js";
import { convertTime, formatAge, formatDateAndTime, formatPercent, formatTimeOfDay, isAnswerCurrent, POLLUTANT_LABELS } from "./format.js";

const MIN_SCORES_PER_LEAD = 72; // fewer are too noisy to estimate skill

/** Render an answer card that has no reading to show. */
function renderPlaceholder(status, name, headline, ...children) {
  setChildren("answer", createIndexBadge(status.standard, null), createElement("p.sensor-name", name), createElement("h1", headline), children);
  renderDays(status, null, null);
  setChildren("skill");
}

export function renderWelcome(status) {
  if (status.public) return renderPlaceholder(status, "Ready", "Waiting for the first reading.");
  const { host, port, tls } = status.broker;
  const url = `${tls ? "mqtts" : "mqtt"}://${host.includes(":") ? `[${host}]` : host}:${port}`;
  const publishCommand = `mosquitto_pub -h ${host} -p ${port} -t ${status.prefix}/readings/garden -m '{"pm25": 12}'`;
  renderPlaceholder(
    status,
    "Ready",
    "Waiting for the first reading.",
    createElement("p.advice", "A forecast appears here within seconds of it."),
    createElement("p.note", "To look for the sensors on your broker:", createElement("code", `hazecast-edge discover --broker ${url}`)),
    createElement("p.note", "To send a reading by hand:", createElement("code", publishCommand)),
  );
}

export function renderMissingSensor(status, name, similarNames) {
  const links = similarNames.flatMap((similar, index) => [index > 0 && " or ", createSensorAnchor(similar, similar)]);
  const advice = links.length ? ["Did you mean ", links, "?"] : [createLink("#", "Show this site's sensors"), "."];
  renderPlaceholder(status, name, "No such sensor.", createElement("p.advice", ...advice));
}

export const renderUnavailable = (status, name, isReachable) =>
  renderPlaceholder(status, name, isReachable ? "Loading…" : "The air is unknown: the agent does not answer.");

export function renderSensor(status, detail, isForecastExpired) {
  const { standard, time } = status;
  const isOutdated = Boolean(detail.answer.expires) && !isAnswerCurrent(detail.answer, time);
  const answer = isOutdated
    ? { headline: "The air is unknown: this answer is out of date.", advice: `It is from ${formatDateAndTime(convertTime(detail.answer.time, time))}.` }
    : detail.answer;
  const forecast = isForecastExpired ? null : detail.forecast;
  const badge = createIndexBadge(standard, answer.index, answer.unconfirmed ? "?" : "–");
  badge.append(createElement("small", answer.index != null ? `${POLLUTANT_LABELS[answer.pollutant]} index now` : answer.unconfirmed ? "unconfirmed" : "unknown"));
  const readings = Object.entries(answer.readings ?? {}).map(([pollutant, value]) => `${POLLUTANT_LABELS[pollutant]} ${value}`);
  const notes = [
    readings.length > 0 && `Newest reading: ${readings.join(", ")} µg/m³`,
    `${readings.length ? "last" : "Last"} heard ${formatAge(detail.heard, time)}`,
    answer.index != null && forecast?.overall && `overall index: ${forecast.overall.index} (${POLLUTANT_LABELS[forecast.overall.pollutant]})`,
    answer.index != null && forecast && detail.official.index !== null &&
      `official PM2.5 index (${standard.period}): ${detail.official.index} in the hour from ${formatTimeOfDay(convertTime(forecast.origin, time))}`,
    isForecastExpired && "the forecast is out of date",
  ];
  setChildren(
    "answer",
    badge,
    createElement("p.sensor-name", detail.sensor, detail.group && createElement("small", ` · ${detail.group}`)),
    createElement("h1", answer.headline),
    createElement("p.advice", answer.advice),
    createElement("p.note", notes.filter(Boolean).join(" · ")),
  );
  renderDays(status, detail, forecast);
  renderSkill(detail);
}

/** Render the scores of PM2.5, or of the first other pollutant at a sensor that has none. */
function renderSkill({ skills, forecast, ...detail }) {
  const pollutants = Object.keys(forecast?.pollutants ?? {});
  const [pollutant = "pm25"] = pollutants;
  const skill = pollutant === "pm25" ? detail.skill : skills?.[pollutant];
  const bands = skill?.bands.filter(({ mae }) => mae !== null) ?? [];
  const heading = createElement("h2", `How good are the ${pollutants.length > 1 ? `${POLLUTANT_LABELS[pollutant]} ` : ""}forecasts?`);
  if (!bands.length) {
    const placeholder = "Each one is checked against what happened, and against assuming no change. The first scores take six hours.";
    return setChildren("skill", heading, createElement("p.note", placeholder));
  }
  const createRow = (tag, ...cells) => createElement("tr", cells.map((cell) => createElement(tag, cell)));
  const reliableBands = bands.filter((band) => band.count >= MIN_SCORES_PER_LEAD * countLeads(band));
  setChildren(
    "skill",
    heading,
    createElement("p", describeSkill(skill.fallback, reliableBands)),
    createElement(
      "table",
      createRow("th", "Ahead", "Error", "No change", "Gain", "In range"),
      bands.map((band) =>
        createRow(
          "td",
          `${band.leads.replace("-", "–")} h`,
          band.mae.toFixed(1),
          band.persistence_mae.toFixed(1),
          createGainLabel(band),
          formatPercent(band.coverage),
        ),
      ),
    ),
    createElement("p.note", "Mean error in µg/m³ at this sensor, over about a month. The range aims to hold 80% of hours."),
  );
}

function countLeads({ leads }) {
  const [first, last] = leads.split("-");
  return last - first + 1;
}

function createGainLabel({ mae, persistence_mae }) {
  if (!persistence_mae) return "–";
  const gain = 1 - mae / persistence_mae;
  return createElement(gain >= 0 ? "b.good" : "b.bad", `${gain >= 0 ? "+" : "−"}${formatPercent(Math.abs(gain))}`);
}

function describeSkill(usesFallback, bands) {
  if (usesFallback) return "The model has been losing here, so the forecast assumes no change until it does better.";
  if (!bands.length) return "It is too early to judge: these are the first few scores.";
  const errorRatio = bands.reduce((sum, band) => sum + band.mae / (band.persistence_mae || 1), 0) / bands.length;
  return `Their error is ${formatPercent(Math.abs(1 - errorRatio))} ${errorRatio <= 1 ? "lower" : "higher"} than that of assuming no change.`;
}
