"use strict";
// Elements and numbers. Text only ever enters the page as text nodes, so no name or key can become markup.

const byId = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter((child) => child !== null));
  return element;
}

function draw(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function meter(share) {
  const bar = make("i", "");
  bar.style.width = `${share * 100}%`;
  return make("div", "meter", make("span", "", bar), `${Math.round(share * 100)}%`);
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const amount = (number) => (number === null ? "–" : compact.format(number));
const whole = (number) => (number === null ? "–" : number.toLocaleString("en"));
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function duration(milliseconds) {
  if (milliseconds === null || milliseconds === undefined) return "–";
  const [scale, unit] = milliseconds >= 999.5 ? [1000, "s"] : milliseconds >= 0.9995 ? [1, "ms"] : [0.001, "µs"];
  return `${compact.format(milliseconds / scale)} ${unit}`;
}

function size(bytes) {
  if (bytes === null) return "–";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function moment(time) {
  if (time === null) return "none yet";
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "the end of time" : `${date.toISOString().slice(0, 19).replace("T", " ")} UTC`;
}
