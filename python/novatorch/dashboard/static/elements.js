// Builds the page's parts. Text only ever goes in as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The server sends what JSON lacks as "nan", "inf" and "-inf".
export function numberText(value, digits = 4) {
  if (typeof value === "string") return value === "nan" ? "NaN" : value.replace("inf", "∞");
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e9)) return value.toExponential(Math.min(digits - 1, 2));
  const notation = size >= 1e4 ? "compact" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: digits, notation });
}
