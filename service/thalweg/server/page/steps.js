// What each step costs, waits for, leaves out, and has yet to deliver.

const stepsTable = new SortedTable("steps", [
  textColumn("Step", stepName, revealButton),
  textColumn("Kind", (step) => step.kind),
  numberColumn("In/s", (step) => step.in_per_second, amount),
  numberColumn("Out/s", (step) => step.out_per_second, amount),
  numberColumn("p50", (step) => step.latency?.p50, duration),
  numberColumn("p99", (step) => step.latency?.p99, duration),
  numberColumn("Share", (step) => step.share, meter),
]);

const outage = orUnknown((milliseconds) => (milliseconds ? pill("bad", `down for ${roughly(milliseconds)}`) : "no"));

const deliveriesTable = new SortedTable("deliveries", [
  textColumn("Step", (each) => each.step),
  numberColumn("Lag, in rows", (each) => each.lag, whole),
  numberColumn("Delivered", (each) => each.delivered, whole),
  numberColumn("Outage", (each) => each.outage, outage),
]);

function showWaiting(waiting) {
  byId("time").hidden = !waiting.length;
  patch(
    byId("waiting"),
    ...worstWaitsFirst(waiting).map((each) =>
      make(
        "div",
        classes({ entry: true, wait: true, stuck: each.stuck }),
        make("p", "", make("b", "", each.step), quiet(" · watermark "), quiet(moment(each.watermark))),
        make("p", "", each.why),
        make("p", "quiet remedy", each.release),
      ),
    ),
  );
}

function showLosses({ losses, losses_known: areKnown, partial }) {
  const caveat = areKnown ? partial && "Unknown for the workers that do not report." : "Unknown, as no worker reports.";
  byId("left-out").hidden = !losses.length && !caveat;
  patch(
    byId("losses"),
    caveat && make("p", "quiet", caveat),
    ...losses.map((loss) =>
      make("div", "entry wait stuck", make("p", "", loss.what), make("p", "quiet remedy", loss.remedy)),
    ),
  );
}

function showSteps(status) {
  const { steps, latency, waiting, deliveries, workers, partial } = status;
  stepsTable.show(steps.toSorted(byKeys(highestFirst((step) => step.share))));
  // Rates are always current. Shares and times are as old as the last record, or as a silent worker's last word.
  const age = Math.max(latency?.age ?? 0, oldestReport(workers));
  for (const card of [byId("costs"), byId("topology")]) {
    const tag = isOld(age) && make("span", "age", `times and shares are ${roughly(age)} old`);
    patch(card.querySelector(".aged"), tag, partialTag(partial));
  }
  showWaiting(waiting);
  showLosses(status);
  byId("destinations").hidden = !deliveries.length;
  showAge("destinations", oldestReport(workers), partial);
  deliveriesTable.show(deliveries.toSorted(byKeys(highestFirst((each) => each.lag))));
}
