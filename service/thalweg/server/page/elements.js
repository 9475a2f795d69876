// Makes elements. Text only ever enters the page as text nodes, so no name or key can become markup.

const byId = (id) => document.getElementById(id);
const classes = (flags) =>
  Object.keys(flags)
    .filter((name) => flags[name])
    .join(" ");

// These characters would reorder the text that follows them, so they are written out as JSON writes them.
const spelledOut = (text) =>
  text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (control) => `\\u${control.charCodeAt(0).toString(16)}`);

// A child that is null, false or empty is left out.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  for (const child of children.filter(Boolean)) element.append(typeof child === "string" ? spelledOut(child) : child);
  return element;
}

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function draw(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.append(...children);
  return withAttributes(element, attributes);
}

const pill = (tone, text) => make("span", `pill ${tone}`, text);
const quiet = (text) => make("span", "quiet", text);
const lines = (...texts) => make("div", "", ...texts.filter(Boolean).map((text) => make("p", "", text)));

function meter(share) {
  if (!isKnown(share)) return UNKNOWN;
  const bar = make("i", "");
  bar.style.width = `${share * 100}%`;
  return make("div", "meter", make("span", "", bar), make("small", "", percent(share)));
}

const LONGEST_DATUM = 1000;

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// A user's key or value. Of a long one, only the beginning is drawn.
function datum(value, isCut = false, longest = LONGEST_DATUM) {
  const text = asText(value);
  const more = (isCut || text.length > longest) && quiet(" … (cut short)");
  const drawn = text.trim() ? make("span", "", text.slice(0, longest)) : quiet(text ? JSON.stringify(text) : "(empty)");
  return make("code", "datum", drawn, more);
}
