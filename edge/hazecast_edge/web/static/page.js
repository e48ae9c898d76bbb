// Entry point: polls the API for the site and the sensor in the address, and passes the responses to the views.

import { renderChart } from "./chart.js";
import { renderDevice, renderNotices } from "./device.js";
import { getElement } from "./dom.js";
import { shiftTime } from "./format.js";
import { renderMap } from "./map.js";
import { renderMissingSensor, renderSensor, renderUnavailable, renderWelcome } from "./sensor.js";
import { renderSite } from "./site.js";

const AGING_INTERVAL = 10_000; // milliseconds

// The last responses. `sensorResponse` is for `fetchedSensor`: its detail, or a 404 body with `similar` names.
let status, site, sensorResponse, fetchedSensor, statusReceivedAt;
let isReachable = true, refreshTimer, latestRefreshId = 0;

const isListTruncated = () => site?.sensors.length < site?.total;
const getSelectedSensor = () => new URLSearchParams(location.hash.slice(1)).get("sensor") || site?.default_sensor;

async function fetchJson(path, query) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(30_000) });
  const isMissingSensor = response.status === 404 && path === "sensor";
  if (!response.ok && !isMissingSensor) throw new Error(`api/${path} returned HTTP ${response.status}`);
  return response.json();
}

async function refreshPage(reloadSite = true) {
  const refreshId = ++latestRefreshId;
  clearTimeout(refreshTimer);
  try {
    if (reloadSite || !status) {
      // The server filters and sorts a list that is too long for one response.
      const query = isListTruncated() ? { find: getElement("filter").value.trim(), order: getElement("order").value } : {};
      [status, site] = await Promise.all([fetchJson("status"), fetchJson("sensors", query)]);
      statusReceivedAt = Date.now();
    }
    const name = getSelectedSensor();
    const response = name && (await fetchJson("sensor", { name }));
    if (refreshId !== latestRefreshId) return; // superseded by a later refresh
    [fetchedSensor, sensorResponse, isReachable] = [name, response, true];
  } catch {
    if (refreshId !== latestRefreshId) return;
    isReachable = false;
  }
  // A large site costs the device more CPU time per request, so it is polled less often.
  scheduleRefresh(5000 + 20 * (site?.sensors.length ?? 0));
  renderPage();
}

/** Render the last responses, aged by the time that the browser's clock has advanced since them. */
function renderPage() {
  if (!status) return isReachable || renderNotices(null, null, false);
  const agedStatus = { ...status, time: shiftTime(status.time, Date.now() - statusReceivedAt) };
  const name = getSelectedSensor();
  const response = name === fetchedSensor ? sensorResponse : null;
  const detail = response?.answer ? response : null;
  const isForecastExpired = Boolean(detail?.forecast) && new Date(agedStatus.time) >= new Date(detail.forecast.expires);
  document.title = name ? `${name} · Hazecast` : "Hazecast";
  document.body.classList.toggle("stale", !isReachable || isForecastExpired);
  if (detail) renderSensor(agedStatus, detail, isForecastExpired);
  else if (response) renderMissingSensor(status, name, response.similar);
  else if (name) renderUnavailable(status, name, isReachable);
  else renderWelcome(status);
  renderNotices(agedStatus, detail, isReachable);
  renderSite(agedStatus, site, name);
  renderMap(agedStatus, name);
  renderChart(agedStatus, detail);
  renderDevice(agedStatus, detail);
}

function scheduleRefresh(delayMilliseconds) {
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(() => document.hidden || refreshPage(), delayMilliseconds);
}

addEventListener("hashchange", () => {
  scrollTo({ top: 0, behavior: "smooth" });
  renderPage();
  refreshPage(false);
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  renderPage();
  refreshPage();
});
getElement("sensor-select").onchange = ({ target }) => (location.hash = new URLSearchParams({ sensor: target.value }));
getElement("filter").oninput = getElement("order").oninput = () => (isListTruncated() ? scheduleRefresh(300) : renderPage());
setInterval(() => document.hidden || renderPage(), AGING_INTERVAL); // also while a request hangs
refreshPage();
