// Requests to the instance. The token travels only in a header, so it is in no URL, history or access log.

const PATIENCE = 20_000;
const LONG_URL = 8000;

// Its message is a whole sentence, for people.
class RequestError extends Error {
  constructor(message, status = null) {
    super(message);
    this.status = status;
  }
}

const savedToken = () => sessionStorage.getItem("token");
// Only ASCII can go in a header, and no token has anything else.
const saveToken = (token) => sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?"));

// For users' data: a JavaScript number would round one of over 53 bits, so those are kept as they were sent.
const exactly = (_, value, context) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && JSON.rawJSON
    ? JSON.rawJSON(context.source)
    : value;

// Returns the JSON of a successful reply, or throws a `RequestError`.
async function ask(path, reviver = undefined) {
  const headers = savedToken() ? { Authorization: `Bearer ${savedToken()}` } : {};
  const fail = (message, status) => {
    const hint =
      path.length > LONG_URL ? ` The key may be too long: it makes a URL of ${whole(path.length)} bytes.` : "";
    throw new RequestError(message + hint, status);
  };
  let response, text, body;
  try {
    response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE) });
    text = await response.text();
  } catch (error) {
    fail(`This instance does not answer (${error.name === "TimeoutError" ? "timed out" : "no connection"}).`);
  }
  try {
    body = JSON.parse(text, reviver);
  } catch {
    fail(
      `The reply (HTTP ${response.status}) is not JSON. A proxy may have given it, and not thalweg.`,
      response.status,
    );
  }
  if (response.ok) return body;
  throw new RequestError(`${response.status}: ${body?.error ?? "the request was refused"}`, response.status);
}

// Shows in `element` the answer to the latest question. One that comes after a later question is thrown away.
class Answer {
  #asked = 0;

  constructor(element) {
    this.element = element;
  }

  // `reply` is a promise of JSON, for which `render` gives the elements.
  async show(reply, whileWaiting, render) {
    const turn = this.#put(true, make("p", "awaited", whileWaiting));
    const shown = await reply.then(render).catch((error) => [make("p", "refused", error.message)]);
    if (turn === this.#asked) this.#put(false, ...shown);
  }

  clear() {
    this.#put(false);
  }

  #put(isWaiting, ...children) {
    // It keeps its height while it waits, so that the page does not jump.
    this.element.style.minHeight = isWaiting ? `${this.element.offsetHeight}px` : "";
    this.element.setAttribute("aria-busy", isWaiting);
    this.element.replaceChildren(...children.filter(Boolean));
    return ++this.#asked;
  }
}
