// Labelled lines of latitude and longitude: the map's base layer where no tile server is configured.

import { createElement } from "./dom.js";

const MIN_SPACING = 90; // pixels

export function createGraticule(map) {
  const layer = L.layerGroup().addTo(map);
  const addLine = (start, end, label) => {
    L.polyline([start, end], { className: "graticule", interactive: false }).addTo(layer);
    const icon = L.divIcon({ html: label, className: "graticule-label", iconSize: null });
    L.marker(start, { icon, pane: "overlayPane", interactive: false, keyboard: false }).addTo(layer);
  };
  const drawLines = () => {
    const bounds = map.getBounds(), { x: width, y: height } = map.getSize();
    const [south, north, west, east] = [bounds.getSouth(), bounds.getNorth(), bounds.getWest(), bounds.getEast()];
    layer.clearLayers();
    for (const latitude of listTicks(south, north, height)) {
      addLine([latitude, west], [latitude, east], createLabel(latitude, "N", "S"));
    }
    for (const longitude of listTicks(west, east, width)) {
      addLine([north, longitude], [south, longitude], createLabel(L.Util.wrapNum(longitude, [-180, 180]), "E", "W"));
    }
  };
  map.on("moveend", drawLines);
  drawLines();
}

/** Return the multiples of a round step between `low` and `high` degrees, which span `pixelCount` pixels. */
function listTicks(low, high, pixelCount) {
  const minStep = ((high - low) * MIN_SPACING) / pixelCount, magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep), first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

const createLabel = (degrees, positive, negative) =>
  createElement("span", `${Number(Math.abs(degrees).toFixed(6))}°${degrees < 0 ? negative : positive}`);
