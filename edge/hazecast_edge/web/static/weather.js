// Wind and rain under the chart: an arrow that points downwind, longer in stronger wind, over bars of rain.

export const WEATHER_STRIP_HEIGHT = 44;
const MIN_ARROW_SPACING = 22; // CSS pixels
const [FULL_WIND_SPEED, FULL_RAIN] = [8, 4]; // m/s and mm in an hour, for the longest arrow and the tallest bar
const [MIN_ARROW_LENGTH, MAX_ARROW_LENGTH, MAX_BAR_HEIGHT] = [5, 20, 18];
const COMPASS_POINTS = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"];

export const hasWeather = (hours) => [hours.wind_speed, hours.rain].some((column) => column.some((value) => value !== null));

export function describeWeather(hours, row) {
  const [speed, direction, rain] = [hours.wind_speed[row], hours.wind_direction[row], hours.rain[row]];
  const from = direction === null ? "" : ` from the ${COMPASS_POINTS[Math.round(direction / 45) % 8]}`;
  return [speed !== null && `wind ${speed} m/s${from}`, rain > 0 && `rain ${rain} mm`].filter(Boolean).join(", ");
}

/** Draw the rows of `hours` from `firstRow` on, in a strip that starts at the canvas coordinate `top`. */
export function drawWeatherStrip(ctx, hours, firstRow, toPixelX, top, pixelRatio, colours) {
  const hourWidth = toPixelX(1) - toPixelX(0);
  const arrowStep = Math.ceil((MIN_ARROW_SPACING * pixelRatio) / hourWidth);
  Object.assign(ctx, { fillStyle: colours.rain, strokeStyle: colours.wind, lineWidth: 1.3 * pixelRatio, lineCap: "round" });
  for (let row = firstRow; row < hours.time.length; row++) {
    const barHeight = Math.sqrt(Math.min((hours.rain[row] ?? 0) / FULL_RAIN, 1)) * MAX_BAR_HEIGHT * pixelRatio;
    ctx.fillRect(toPixelX(row - 0.5), top + WEATHER_STRIP_HEIGHT * pixelRatio - barHeight, hourWidth, barHeight);
    if (row % arrowStep === 0 && hours.wind_speed[row] !== null) {
      const length = MIN_ARROW_LENGTH + (MAX_ARROW_LENGTH - MIN_ARROW_LENGTH) * Math.min(hours.wind_speed[row] / FULL_WIND_SPEED, 1);
      drawArrow(ctx, toPixelX(row), top + 14 * pixelRatio, length * pixelRatio, hours.wind_direction[row], pixelRatio);
    }
  }
}

/** Draw an arrow away from `direction`, in degrees from north; or a plain upright line if that is null. */
function drawArrow(ctx, x, y, length, direction, pixelRatio) {
  const [tip, head] = [length / 2, direction === null ? 0 : 2.5 * pixelRatio];
  ctx.save();
  ctx.translate(x, y);
  ctx.rotate(((direction ?? 0) * Math.PI) / 180);
  ctx.stroke(new Path2D(`M 0 ${-tip} V ${tip} M ${-head} ${tip - head} L 0 ${tip} L ${head} ${tip - head}`));
  ctx.restore();
}
