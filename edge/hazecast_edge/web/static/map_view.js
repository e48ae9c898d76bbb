// The map's card: Leaflet, the base layer, the time slider and the legend.

import "./leaflet/leaflet.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatDateAndTime, isAnswerCurrent } from "./format.js";
import { createGraticule } from "./map_graticule.js";
import { PinLayer } from "./map_pins.js";

const MAX_ZOOM = 19, MAX_INITIAL_ZOOM = 14;

const loadStylesheet = (href) =>
  new Promise((onload, onerror) =>
    document.head.append(Object.assign(createElement("link"), { rel: "stylesheet", href, onload, onerror })),
  );
await Promise.all(["leaflet/leaflet.css", "map.css"].map(loadStylesheet));

const container = Object.assign(createElement("div.map-view"), { role: "group", ariaLabel: "Map of the sensors. Arrow keys pan; plus and minus zoom." });
const slider = Object.assign(createElement("input"), { type: "range", value: 0, ariaLabel: "Time on the map" });
const timeLabel = createElement("b");
getElement("map").append(
  container,
  createElement("p.map-time", slider, timeLabel),
  Object.assign(createElement("p.map-legend"), { id: "map-legend" }),
);

let map, pinLayer;

export function renderCollection(collection, status, selectedSensor) {
  const { features, times, tiles } = collection;
  if (!map) createMap(collection);
  slider.max = times.length;
  slider.oninput = () => renderCollection(collection, status, selectedSensor);
  const step = slider.valueAsNumber;
  timeLabel.textContent = slider.ariaValueText = step ? `Forecast for ${formatDateAndTime(times[step - 1])}` : "Now";
  const pins = features.map((feature) => ({
    sensor: feature.properties.sensor,
    isIndoor: feature.properties.indoor,
    position: getPosition(feature, features[0]),
    ...selectAir(feature.properties, step, status.time),
  }));
  pinLayer.setPins(pins, status.standard, selectedSensor);
  renderLegend(status.standard, tiles);
}

function createMap({ features, tiles }) {
  // Leaflet's attribution control takes HTML, so the legend shows the attribution as text.
  map = L.map(container, { attributionControl: false, zoomControl: false, scrollWheelZoom: false, maxZoom: MAX_ZOOM, zoomSnap: tiles ? 1 : 0.25 });
  map.fitBounds(features.map((feature) => getPosition(feature, features[0])), { padding: [40, 40], maxZoom: MAX_INITIAL_ZOOM });
  // The wheel scrolls the page until the map has the focus.
  map.on("focus", () => map.scrollWheelZoom.enable()).on("blur", () => map.scrollWheelZoom.disable());
  L.control.scale({ imperial: false, position: "bottomright" }).addTo(map);
  L.control.zoom({ position: "bottomright" }).addTo(map);
  if (tiles) L.tileLayer(tiles.url, { maxZoom: MAX_ZOOM }).addTo(map);
  else createGraticule(map);
  pinLayer = new PinLayer(map);
  new ResizeObserver(() => map.invalidateSize()).observe(container);
}

/** Return [latitude, longitude] within 180 degrees of `reference`, so that the antimeridian splits no site. */
function getPosition({ geometry: { coordinates: [longitude, latitude] } }, reference) {
  return [latitude, longitude + 360 * Math.round((reference.geometry.coordinates[0] - longitude) / 360)];
}

/** Return a sensor's air at the slider's `step`. Its index is null if it is unknown or has expired by `now`. */
function selectAir(properties, step, now) {
  if (!isAnswerCurrent(properties, now)) return { index: null };
  const { index, status, unconfirmed, forecast } = properties;
  if (!step) return { index, isPoor: status === "poor", isUnconfirmed: unconfirmed };
  return { index: forecast && isAnswerCurrent(forecast, now) ? forecast.index[step - 1] : null, isUnconfirmed: unconfirmed };
}

function renderLegend({ categories }, tiles) {
  const createEntry = (name, colours) =>
    createElement("span", colours.map((colour) => Object.assign(createElement("i"), { style: `background: ${colour}` })), name);
  setChildren(
    "map-legend",
    // Some standards give several bands one name.
    [...Map.groupBy(categories, ({ name }) => name)].map(([name, bands]) => createEntry(name, bands.map(({ colour }) => colour))),
    createEntry("Unknown", ["var(--unknown)"]),
    tiles?.attribution ? createElement("span.attribution", tiles.attribution) : null,
  );
}
