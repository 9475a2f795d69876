// Throughput, latency and lag, each as a figure above its plot.

const RATE_OVER = 10_000;

// The plot of a rate is averaged as its figure is, and ends at the figure.
const averaged = (field) => (point, { history, throughput }) => {
  if (throughput && point === history.at(-1)) return throughput[field];
  const recent = history.filter(({ time }) => time <= point.time && time > point.time - RATE_OVER);
  return total(recent.map((each) => each[field])) / recent.length;
};

const CURVES = {
  throughput: {
    curves: [averaged("in_per_second"), averaged("out_per_second")],
    label: amount,
    isMarked: (point) => point.aborts > 0,
  },
  latency: { curves: [(point) => point.p50, (point) => point.p99], label: duration },
  lag: { curves: [(point) => (point.lag_known ? point.lag : null)], label: amount },
};

function showPlots(status, now) {
  for (const [id, plot] of Object.entries(CURVES)) drawPlot(byId(id).querySelector("svg"), status, now, plot);
}

function showFigure(id, figure, unit, note) {
  patch(byId(id).querySelector(".figure"), make("b", "", figure), make("small", "", unit));
  patch(byId(id).querySelector(".note"), note);
}

function showFigures({ throughput: flow, latency, lag, partial, brokers_reachable: isReachable }) {
  const rates = flow
    ? `${amount(flow.out_per_second)} out · average ${amount(flow.average_per_second)}` +
      ` · peak ${amount(flow.peak_per_second)}`
    : "No worker has reported.";
  const unit = partial ? "a second, in the workers that report" : "records a second, over 10 s";
  showFigure("throughput", amount(flow?.in_per_second), unit, rates);

  const all = latency?.end_to_end;
  const waits = all
    ? `p50 in the topic ${duration(latency.topic_wait?.p50)} · for the commit ${duration(latency.commit_wait?.p50)}`
    : "No record has been measured.";
  showFigure("latency", duration(all?.p50), `p50 · p95 ${duration(all?.p95)} · p99 ${duration(all?.p99)}`, waits);
  showAge("latency", latency?.age, partial);

  const lost =
    flow &&
    `${whole(flow.late)} late · ${whole(flow.dropped)} dropped · ${whole(flow.dead_lettered)} dead-lettered, ` +
      (partial ? "only in the workers that report" : "since each worker started");
  showFigure("lag", amount(lag), isReachable ? "records not yet committed" : "unknown while Kafka is away", lost);
}
