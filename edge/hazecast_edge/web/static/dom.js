// DOM construction shared by the views. Text enters the page only as a text node, never as markup.

export const getElement = (id) => document.getElementById(id);

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** Create an element from `"tag.class"` and `children`, omitting children that are null or false. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...flattenChildren(children));
  return element;
}

/** Replace the children of element `id` only if they differ, so that a refresh keeps the selection and focus. */
export function setChildren(id, ...children) {
  const replacement = createElement("div", ...children);
  const element = getElement(id);
  if (element.innerHTML === replacement.innerHTML) return;
  const focusedHref = element.contains(document.activeElement) && document.activeElement.href;
  element.replaceChildren(...replacement.childNodes);
  [...element.querySelectorAll("a")].find(({ href }) => href === focusedHref)?.focus({ preventScroll: true });
}

export const createLink = (href, ...children) => Object.assign(createElement("a", ...children), { href });
export const createSensorAnchor = (sensor, ...children) => createLink(`#${new URLSearchParams({ sensor })}`, ...children);

export const createDefinitionList = (rows) =>
  createElement(
    "dl",
    rows.filter(Boolean).map(([term, ...value]) => [createElement("dt", term), createElement("dd", value)]),
  );

export const findCategory = (standard, index) =>
  standard.categories.find(({ top_index }) => top_index === null || index <= top_index);

/** Return black or white, whichever has the higher WCAG contrast on `colour`. That is always over 4.5. */
function selectTextColour(colour) {
  const channels = colour.match(/\w\w/g).map((hex) => parseInt(hex, 16) / 255);
  const [red, green, blue] = channels.map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
  const luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  return (luminance + 0.05) / 0.05 > 1.05 / (luminance + 0.05) ? "#000" : "#fff";
}

/** Create a badge with `index` on its category's colour, or a grey one with `placeholder` if there is no index. */
export function createIndexBadge(standard, index, placeholder = "–") {
  const badge = createElement("span.index", index ?? placeholder);
  if (index != null) {
    const { colour, name } = findCategory(standard, index);
    badge.style.background = colour;
    badge.style.color = selectTextColour(colour);
    badge.title = name;
  }
  return badge;
}
