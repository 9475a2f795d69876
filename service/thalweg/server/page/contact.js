// Asks for the status once a second, and knows how old the last one is.

const ASK_EVERY = 1000;
const LOST_AFTER = 5000;

class Contact {
  status = null;
  #heardAt = null;
  #askingSince = null;
  #error = null;

  // Only this browser's clock is used for ages, as it may differ from the instance's.
  get age() {
    return this.status && Date.now() - this.#heardAt;
  }

  get isLocked() {
    return this.#error?.status === 401;
  }

  // Why there is no current status, or null. Age alone is no sign, since a hidden tab asks only now and then.
  get trouble() {
    const isOverdue = this.#askingSince !== null && Date.now() - this.#askingSince > LOST_AFTER;
    return this.#error?.message ?? (isOverdue ? "This instance does not answer (still waiting)." : null);
  }

  async keepAsking(onOutcome) {
    this.#askingSince = Date.now();
    try {
      const status = await ask("status");
      if (!Array.isArray(status?.steps)) throw new RequestError("The reply is not the status of a thalweg app.");
      [this.status, this.#heardAt, this.#error] = [status, Date.now(), null];
    } catch (error) {
      this.#error = error;
    }
    this.#askingSince = null;
    setTimeout(() => this.keepAsking(onOutcome), ASK_EVERY);
    onOutcome();
  }
}
