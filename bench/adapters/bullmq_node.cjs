// BullMQ for Node, with 100 slots: the probe, the driver and the adapter in one file.

const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const JOB_NAME = "app.jobs.SendEmail";
const OPTIONS = { removeOnComplete: true };
const scenario = JSON.parse(process.env.BENCH_SCENARIO);
const url = new URL(process.env.BENCH_URL);
const connection = { host: url.hostname, port: Number(url.port) };

// The same clock as Python's time.monotonic().
const monotonic = () => Number(process.hrtime.bigint()) / 1e9;

function work() {
  const runs = new Uint8Array(scenario.count);
  const starts = new Float64Array(scenario.count);
  const [runsFile, startsFile] = ["runs", "starts"].map((name) =>
    fs.openSync(path.join(process.env.BENCH_FOLDER, name), "r+"),
  );

  // Node cannot map a file, and a write for each job would cost it more than Python pays.
  let timer = null;
  function publish() {
    timer = null;
    if (scenario.work === "stamp") fs.writeSync(startsFile, starts, 0, starts.byteLength, 0);
    fs.writeSync(runsFile, runs, 0, runs.byteLength, 0);
  }

  async function handle({ data: { n } }) {
    if (scenario.work === "stamp") starts[n] = monotonic();
    if (scenario.work === "sleep") await sleep(10);
    runs[n] += 1;
    timer ??= setTimeout(publish, 2);
  }

  new Worker("default", handle, { connection, concurrency: scenario.slots ?? 100 });
}

async function drive() {
  const queue = new Queue("default", { connection });
  const padding = scenario.padding ? { padding: "x".repeat(scenario.padding) } : {};
  const job = (n) => ({ name: JOB_NAME, data: { n, ...padding }, opts: OPTIONS });
  const actions = {
    worker_command: () => ["node", __filename, "work"],
    unfinished: () => queue.getJobCountByTypes("waiting", "active", "delayed", "failed"),

    async fill(first, end) {
      const started = monotonic();
      for (let n = first; n < end; n += scenario.bulk ? 500 : 1) {
        if (scenario.bulk) {
          await queue.addBulk(Array.from({ length: Math.min(500, end - n) }, (_, i) => job(n + i)));
        } else {
          await queue.add(JOB_NAME, { n, ...padding }, OPTIONS);
        }
      }
      return monotonic() - started;
    },

    async pace(first, plan) {
      const due = [];
      for (const [i, [pause, delay]] of plan.entries()) {
        await sleep(pause * 1000);
        due.push(monotonic() + delay);
        await queue.add(JOB_NAME, { n: first + i }, { ...OPTIONS, delay: Math.round(delay * 1000) });
      }
      return due;
    },
  };
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [action, ...parameters] = JSON.parse(line);
    console.log(JSON.stringify(await actions[action](...parameters)));
  }
}

({ work, drive })[process.argv[2]]();
