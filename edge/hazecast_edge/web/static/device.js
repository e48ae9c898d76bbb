// The device view: notices, the model and the outbox.

import { createDefinitionList, createElement, createLink, getElement, setChildren } from "./dom.js";
import { formatAge, formatCount } from "./format.js";

const SCALE_LABELS = {
  raw: "As the sensor reports it",
  linear: "Calibrated by your formula",
  epa: "With the US EPA's correction",
  "epa-cf1": "With the US EPA's correction (CF=1)",
};

const createNotice = (severity, title, text) =>
  createElement(`p.card.notice.${severity}`, createElement("b", title), " ", createElement("span", text));

export function renderNotices(status, detail, isReachable) {
  const alarms = Object.values(status?.alarms ?? {});
  const [severity, label] = !isReachable ? ["bad", "Offline"] : alarms.length ? ["warning", "Trouble"] : ["good", "Live"];
  getElement("connection").className = severity;
  setChildren("connection", label);
  if (!isReachable) {
    return setChildren("notices", createNotice("bad", "The agent does not answer.", "What you see may be out of date. Trying again."));
  }
  const rejection = !status.readings_accepted && status.rejects?.[0];
  const hasShortHistory = !detail?.broken && detail?.forecast?.history_hours < 24;
  setChildren(
    "notices",
    alarms.map((alarm) => createNotice("bad", "Trouble.", alarm)),
    rejection && createNotice("warning", "A message was refused.", `${rejection.source}: ${rejection.reason}`),
    detail && detail.health !== "ok" && !detail.advice.includes(detail.reason) && detail.health !== "stale" &&
      createNotice("warning", "Read with care.", detail.reason),
    hasShortHistory && createNotice("info", "Early days.", "The forecast is rough until it has a day of readings."),
    status.alerts
      .filter(({ group }) => group === detail?.group && !detail.stale)
      .map(({ message }) =>
        createNotice("warning", "A poor-air alert is in force.", message),
      ),
  );
}

export function renderDevice(status, detail) {
  const forecast = detail?.forecast;
  const { weather } = status;
  setChildren(
    "device",
    createElement("h2", status.public ? "Sensor" : detail ? "Sensor and device" : "Device"),
    createDefinitionList([
      detail && ["Health", createElement(detail.broken ? "span.bad" : detail.health === "ok" ? "span.good" : "span.warning", detail.reason)],
      detail && ["Scale", SCALE_LABELS[detail.scale]],
      forecast && ["Rests on", formatCount(forecast.history_hours, "hour"), " of readings", forecast.outlook_issued && " and a weather outlook"],
      weather && [
        "Weather",
        createElement(weather.error ? "span.warning" : "span", weather.summary?.replaceAll("`", "") ?? (weather.in_use ? "In use." : "Not in use.")),
        weather.attribution.map(({ text, url }) => [" ", createLink(url, createElement("small", text))]),
      ],
      ...(status.public ? [] : listDeviceRows(status, detail)),
    ]),
  );
  const { title, period } = status.standard;
  setChildren("standard", `${title}. The index now is that of the newest readings; the chart's is the official one, which for PM2.5 is from the ${period}. Times are the site's (UTC${status.time.slice(19)}).`);
}

function listDeviceRows(status, detail) {
  const trainedUntil = status.model?.trained_until;
  const backlog = status.outbox_pending ? createElement("span.warning", `${formatCount(status.outbox_pending, "row")} waiting`) : "Up to date";
  const lostCount = status.outbox_dropped + status.influx_refused;
  const [rejection] = status.rejects;
  return [
    [
      "Model",
      trainedUntil ? `Trained on this site to ${trainedUntil.slice(0, 10)} ` : "The starter ",
      createElement("small", status.model_sha256?.slice(0, 8)),
    ],
    ["Readings", `${status.readings_accepted.toLocaleString("en")} accepted, ${status.readings_rejected.toLocaleString("en")} refused`],
    detail && rejection && [
      "Last refused",
      `${rejection.reason} `,
      createElement("small", `${rejection.source}, ${formatAge(rejection.time, status.time)}`),
    ],
    [
      "InfluxDB",
      status.influx ? backlog : "Not in use",
      lostCount > 0 && createElement("span.bad", `; ${lostCount.toLocaleString("en")} refused or dropped`),
    ],
    ["Device", `${status.name} `, createElement("small", `Hazecast ${status.software}`)],
  ];
}
