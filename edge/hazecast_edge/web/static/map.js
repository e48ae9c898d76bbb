// The map's data: polls `api/map`, and loads the view and its library only if a sensor has coordinates.

import { getElement } from "./dom.js";

const RETRY_INTERVAL = 10_000; // milliseconds

let collection, view, latestArguments, nextFetchAt = 0;

export function renderMap(status, selectedSensor) {
  latestArguments = [status, selectedSensor];
  if (Date.now() >= nextFetchAt) refreshCollection();
  drawCollection();
}

function drawCollection() {
  const isVisible = Boolean(view && collection.features.length);
  getElement("map").hidden = !isVisible;
  if (isVisible) view.renderCollection(collection, ...latestArguments);
}

async function refreshCollection() {
  nextFetchAt = Infinity;
  try {
    const response = await fetch("api/map", { signal: AbortSignal.timeout(60_000) });
    if (!response.ok) throw new Error(`api/map returned HTTP ${response.status}`);
    collection = await response.json();
    const sensorCount = collection.features.length;
    if (sensorCount) view ??= await import("./map_view.js");
    // The device's CPU time per response grows with the number of sensors.
    nextFetchAt = Date.now() + (sensorCount ? 4000 + 30 * sensorCount : 60_000);
  } catch {
    nextFetchAt = Date.now() + RETRY_INTERVAL; // the last collection stays, and turns grey as it expires
  }
  drawCollection();
}
