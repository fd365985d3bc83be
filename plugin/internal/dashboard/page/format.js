// Turns the model's numbers into text.

const MiB = 2 ** 20;
const GiB = 2 ** 30;
const TiB = 2 ** 40;

// Making a formatter takes far longer than using one.
const formatters = new Map();

export function number(value, places = 0, roundingMode = "trunc") {
  const key = `${places} ${roundingMode}`;
  if (!formatters.has(key)) formatters.set(key, new Intl.NumberFormat("en", { maximumFractionDigits: places, roundingMode }));
  return formatters.get(key).format(value);
}

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (list, valueOf) => list.reduce((total, item) => total + (valueOf(item) ?? 0), 0);

// share returns a percentage from 0 to 100, for the width of a bar.
export const share = (part, whole) => (part > 0 ? Math.min((100 * part) / whole, 100) : 0);

// unitFor returns the unit and the number of decimals in which a value is shown.
function unitFor(resource, value) {
  // The key of a cap in GPUs is an admin's text, which may end in anything.
  if (resource.startsWith("gpus")) return { size: 1, suffix: "", places: 3 };
  if (resource.endsWith("vram")) {
    if (value >= 10 * TiB) return { size: TiB, suffix: "Ti", places: 1 };
    if (value >= GiB) return { size: GiB, suffix: "Gi", places: 1 };
    return { size: MiB, suffix: value > 0 ? "Mi" : "", places: 1 };
  }
  if (value >= 100) return { size: 1, suffix: "", places: 0 };
  return { size: 1, suffix: "", places: value >= 1 ? 1 : 3 };
}

// amount returns TFlops, bytes, GPUs or pods, rounded down. It returns a dash for a value that is not known.
export function amount(resource, value) {
  if (value === undefined) return "–";
  const { size, suffix, places } = unitFor(resource, value);
  return number(value / size, places) + suffix;
}

// distinctAmounts returns two amounts that read the same only if they are equal, such as "300.9" and "300".
export function distinctAmounts(resource, a, b) {
  const short = [amount(resource, a), amount(resource, b)];
  if (a === b || short[0] !== short[1]) return short;
  const larger = Math.max(a, b);
  const { size, suffix } = unitFor(resource, larger);
  return [a, b].map((value) => number(value / size, 3, value === larger ? "ceil" : "trunc") + suffix);
}

export const tflopsAndVRAM = (tflops, vram) => `${amount("tflops", tflops)} TFlops, ${amount("vram", vram)}`;

export function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60000);
  const hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)} d`;
  if (hours >= 2) return `${hours} h`;
  return minutes >= 1 ? `${minutes} min` : "just now";
}

// phrases joins the parts that are there.
export const phrases = (...parts) => parts.filter(Boolean).join(" · ");

// hours returns GPU-hours, rounded down. The small addition keeps a sum such as 0.7 + 0.1 from reading as 0.79.
export function hours(value) {
  if (value > 0 && value < 0.01) return "<0.01";
  const places = value >= 10 ? 1 : 2;
  return number(value + 1e-6, value >= 1000 ? 0 : places);
}

// Usage is kept by the days of UTC, so its times are shown in that zone.
function inUTC(options, suffix = "") {
  const formatter = new Intl.DateTimeFormat("en-GB", { ...options, timeZone: "UTC" });
  return (time) => formatter.format(new Date(time)) + suffix;
}

export const monthName = inUTC({ month: "long", year: "numeric" });
export const utcDay = inUTC({ day: "numeric", month: "short" });
export const utcTime = inUTC({ day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" }, " UTC");
