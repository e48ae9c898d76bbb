// Text formats for numbers and times.

export const POLLUTANT_LABELS = { pm25: "PM2.5", pm10: "PM10", o3: "ozone", no2: "NO₂", so2: "SO₂", co: "CO", nh3: "NH₃" };

export const formatPollutants = (names) => new Intl.ListFormat("en-GB").format(names.map((name) => POLLUTANT_LABELS[name]));
export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

export const formatConcentration = (value) => value.toFixed(value < 10 ? 1 : 0);
export const formatPercent = (ratio) => `${Math.round(100 * ratio)}%`;
// Rounding to 0% or 100% would claim certainty.
export const formatProbability = (ratio) => (ratio < 0.01 ? "<1%" : ratio > 0.99 ? ">99%" : formatPercent(ratio));
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The API's ISO 8601 times are in the site's time zone. Slicing them avoids a conversion to the browser's.
export const formatTimeOfDay = (time) => time.slice(11, 16);
const formatDate = (time, options) => new Date(time.slice(0, 10)).toLocaleDateString("en-GB", { timeZone: "UTC", ...options });
export const formatWeekday = (time, length = "short") => formatDate(time, { weekday: length });
export const formatDayAndMonth = (time) => formatDate(time, { day: "numeric", month: "short" });
export const formatDateAndTime = (time) => `${formatTimeOfDay(time)} on ${formatWeekday(time)} ${formatDayAndMonth(time)}`;

/** Return `time` moved by `milliseconds`, with the same UTC offset. */
export const shiftTime = (time, milliseconds) =>
  new Date(Date.parse(`${time.slice(0, 19)}Z`) + milliseconds).toISOString().slice(0, 19) + time.slice(19);

/** Return `time` with the UTC offset of `reference`. */
export const convertTime = (time, reference) => shiftTime(reference, new Date(time) - new Date(reference));

export const isAnswerCurrent = ({ expires }, now) => Boolean(expires) && new Date(now) < new Date(expires);

export function formatAge(time, now) {
  const minutes = Math.floor((new Date(now) - new Date(time)) / 60_000);
  if (minutes < 2) return "just now";
  if (minutes < 120) return `${minutes} minutes ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} hours ago` : `${Math.floor(minutes / 1440)} days ago`;
}
