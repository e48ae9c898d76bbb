// The map's pins. Sensors that would overlap share one, so the number of elements is bounded by the map's size.

import { createElement, createIndexBadge, createSensorAnchor, findCategory } from "./dom.js";

const CLUSTER_SIZE = L.point(46, 38); // pixels
const MAX_NAMED_SENSORS = 24; // in view
const MAX_LISTED_SENSORS = 8; // a larger cluster zooms in, if that can split it

// An unconfirmed rise outranks good news, as in the sensor list.
const getSeverity = ({ index, isPoor, isUnconfirmed }) => (isPoor ? 2e6 : isUnconfirmed ? 1e6 : 0) + (index ?? -1);

export class PinLayer {
  #map;
  #pins = [];
  #standard;
  #selectedSensor;
  #markers = new Map(); // by cluster key; reused, so that a refresh keeps the keyboard focus
  #dots; // show where each member of a cluster is
  #dotRenderer = L.canvas();

  constructor(map) {
    this.#map = map.on("moveend", () => this.#renderMarkers());
    this.#dots = L.layerGroup().addTo(map);
  }

  setPins(pins, standard, selectedSensor) {
    [this.#pins, this.#standard, this.#selectedSensor] = [pins, standard, selectedSensor];
    this.#renderMarkers();
  }

  #renderMarkers() {
    const bounds = this.#map.getBounds(), allClusters = clusterPins(this.#pins, this.#map);
    const clusters = allClusters.filter(([{ position }]) => bounds.contains(position));
    this.#renderDots(allClusters.filter(({ length }) => length > 1).flat().filter(({ position }) => bounds.contains(position)));
    const markers = new Map(), isNamed = clusters.flat().length <= MAX_NAMED_SENSORS;
    for (const cluster of clusters) {
      const [{ sensor, position }] = cluster, key = `${cluster.length} ${sensor}`;
      const marker = this.#markers.get(key)?.setLatLng(position) ?? this.#createMarker(cluster);
      markers.set(key, marker);
      this.#updateControl(marker.getElement().firstChild, cluster, isNamed);
    }
    for (const [key, marker] of this.#markers) if (!markers.has(key)) marker.remove();
    this.#markers = markers;
  }

  #renderDots(pins) {
    const unknownColour = getComputedStyle(this.#map.getContainer()).getPropertyValue("--unknown");
    this.#dots.clearLayers();
    for (const { position, index } of pins) {
      const fillColor = index === null ? unknownColour : findCategory(this.#standard, index).colour;
      const style = { radius: 3, weight: 0.5, color: "#0008", fillColor, fillOpacity: 1 };
      L.circleMarker(position, { ...style, renderer: this.#dotRenderer, interactive: false }).addTo(this.#dots);
    }
  }

  #createMarker([{ sensor, position }, ...others]) {
    const control = others.length ? createElement("button") : createSensorAnchor(sensor);
    const icon = L.divIcon({ html: control, className: "pin", iconSize: null });
    return L.marker(position, { icon, keyboard: false, riseOnHover: true }).addTo(this.#map);
  }

  #updateControl(control, cluster, isNamed) {
    const members = cluster.toSorted((left, right) => getSeverity(right) - getSeverity(left));
    const [worst] = members, isCluster = members.length > 1;
    const unknownCount = members.filter(({ index }) => index === null).length;
    const name = isCluster ? `${members.length} sensors` : formatName(worst);
    control.replaceChildren(this.#createBadge(worst), isNamed ? createElement("small", name) : "");
    control.title = control.ariaLabel = isCluster
      ? `${name}, ${unknownCount} unknown. The worst is ${worst.sensor}: ${this.#formatAir(worst)}`
      : `${name}: ${this.#formatAir(worst)}`;
    control.ariaCurrent = members.some(({ sensor }) => sensor === this.#selectedSensor) ? "true" : null;
    control.onclick = (event) => {
      if (event.detail && this.#map.dragging.moved()) event.preventDefault(); // the end of a drag
      else if (isCluster) this.#openCluster(members, control, event);
    };
  }

  #openCluster(members, control, event) {
    event.stopPropagation(); // a click on the map would close the popup
    const map = this.#map, bounds = L.latLngBounds(members.map(({ position }) => position));
    const zoom = map.getBoundsZoom(bounds, false, CLUSTER_SIZE.multiplyBy(2));
    if (members.length > MAX_LISTED_SENSORS && zoom < map.getMaxZoom()) {
      map.getContainer().focus(); // `control` is about to be removed
      return map.setView(bounds.getCenter(), zoom);
    }
    const links = members.map((pin) => createSensorAnchor(pin.sensor, this.#createBadge(pin), formatName(pin)));
    const list = createElement("nav.pin-list", links);
    const closePopup = () => {
      map.closePopup();
      control.focus({ preventScroll: true });
    };
    list.onclick = closePopup;
    list.onkeydown = ({ key }) => void (key === "Escape" && closePopup());
    map.openPopup(list, bounds.getCenter(), { closeButton: false, minWidth: 140, maxHeight: 190 });
    links[0].focus({ preventScroll: true });
  }

  #createBadge({ index, isUnconfirmed }) {
    const badge = createIndexBadge(this.#standard, index, isUnconfirmed ? "?" : "–");
    badge.removeAttribute("title"); // it would hide the control's
    return badge;
  }

  #formatAir({ index, isUnconfirmed }) {
    return index !== null ? `${index}, ${findCategory(this.#standard, index).name}` : isUnconfirmed ? "unconfirmed" : "unknown";
  }
}

const formatName = ({ sensor, isIndoor }) => (isIndoor ? `${sensor} (indoors)` : sensor);

/** Return lists of the pins that lie within `CLUSTER_SIZE` of the list's first, at the map's zoom. */
function clusterPins(pins, map) {
  const clustersByCell = new Map();
  for (const pin of pins) {
    const point = map.project(pin.position).unscaleBy(CLUSTER_SIZE), { x, y } = point.floor();
    const neighbour = [x, x - 1, x + 1]
      .flatMap((column) => [y, y - 1, y + 1].map((row) => clustersByCell.get(`${column} ${row}`)))
      .find((cluster) => cluster && Math.abs(cluster.point.x - point.x) < 1 && Math.abs(cluster.point.y - point.y) < 1);
    if (neighbour) neighbour.members.push(pin);
    else clustersByCell.set(`${x} ${y}`, { point, members: [pin] });
  }
  return [...clustersByCell.values()].map(({ members }) => members);
}
