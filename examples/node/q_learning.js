// Tabular Q-learning on a cliff walk, written against the proto alone.
// Usage: node q_learning.js [HOST:PORT] [SEEDS]
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [address = "127.0.0.1:50051", seeds = "5"] = process.argv.slice(2);
const proto = fileURLToPath(new URL("../../protos/symtrail/v1/symtrail.proto", import.meta.url));
const definition = protoLoader.loadSync(proto, { defaults: true, longs: Number });
const { DetectorService } = grpc.loadPackageDefinition(definition).symtrail.v1;
const service = new DetectorService(address, grpc.credentials.createInsecure());
const call = (method, request) =>
  promisify(service[method]).call(service, request, { deadline: Date.now() + 30_000 });

const ROWS = 4, COLUMNS = 12, START = 36, GOAL = 47, SHORTEST_PATH = 13, TIME_LIMIT = 100;
const MOVES = [[-1, 0], [0, 1], [1, 0], [0, -1]];
const GAMMA = 0.99, STEP_SIZE = 0.2, EPSILON = 0.1;

function step(state, action) {
  const clamp = (value, size) => Math.min(Math.max(value, 0), size - 1);
  const row = clamp(Math.floor(state / COLUMNS) + MOVES[action][0], ROWS);
  const reached = row * COLUMNS + clamp((state % COLUMNS) + MOVES[action][1], COLUMNS);
  return reached > START && reached < GOAL ? [START, -100] : [reached, -1];
}

const best = (values) => values.indexOf(Math.max(...values));

function isOptimal(q) {
  let state = START;
  for (let taken = 0; taken < SHORTEST_PATH; taken++) [state] = step(state, best(q[state]));
  return state === GOAL;
}

// `partners[state][action]` lists the keys that learn from the same target.
function playEpisode(q, partners, random) {
  const observations = [START], actions = [], rewards = [];
  for (let state = START; state !== GOAL && actions.length < TIME_LIMIT; ) {
    const action = random() < EPSILON ? Math.floor(random() * MOVES.length) : best(q[state]);
    const [reached, reward] = step(state, action);
    const target = reward + (reached === GOAL ? 0 : GAMMA * Math.max(...q[reached]));
    for (const [s, a] of [[state, action], ...(partners[state]?.[action] ?? [])]) {
      q[s][a] += STEP_SIZE * (target - q[s][a]);
    }
    observations.push((state = reached));
    actions.push(action);
    rewards.push(reward);
  }
  return {
    observations: { values: observations },
    actions: { values: actions },
    rewards: { values: rewards },
    lengths: [actions.length],
    endings: [observations.at(-1) === GOAL ? "ENDING_TERMINATED" : "ENDING_UNSPECIFIED"],
  };
}

async function openDetector() {
  const name = `node-${randomUUID()}`, writer = randomUUID();
  await call("OpenDetector", {
    name,
    observationSpace: { discrete: { n: ROWS * COLUMNS } },
    actionSpace: { discrete: { n: MOVES.length } },
    settings: { gamma: GAMMA },
  });
  const stream = service.IngestStream();
  const acknowledgements = stream[Symbol.asyncIterator]();
  const everyKey = Array.from({ length: ROWS * COLUMNS * MOVES.length }, (_, key) => key);
  const states = everyKey.map((key) => Math.floor(key / MOVES.length));
  const actions = everyKey.map((key) => key % MOVES.length);
  let sequence = 0;
  return {
    async add(episodes) {
      stream.write({ name, episodes: { ...episodes, writer, sequence: ++sequence } });
      await acknowledgements.next();
    },
    async partners() {
      // This toy task outruns the server's own refreshes. A slower one needn't ask for them.
      await call("Refresh", { name });
      const keys = { observations: { values: states }, actions: { values: actions } };
      const { pairs } = await call("GetPartners", { name, keys, plain: true });
      const found = [];
      pairs.rows.values.forEach((key, at) => {
        const partner = [pairs.partners.observations.values[at], pairs.partners.actions.values[at]];
        ((found[states[key]] ??= [])[actions[key]] ??= []).push(partner);
      });
      return found;
    },
    async close() {
      stream.end();
      await acknowledgements.next();
      await call("DeleteDetector", { name });
    },
  };
}

async function stepsToLearn(seed, detector) {
  const random = () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  const q = Array.from({ length: ROWS * COLUMNS }, () => MOVES.map(() => 0));
  let steps = 0, partners = [];
  while (!isOptimal(q) && steps < 100_000) {
    const episode = playEpisode(q, partners, random);
    steps += episode.lengths[0];
    await detector?.add(episode);
    partners = (await detector?.partners()) ?? [];
  }
  await detector?.close();
  return steps;
}

for (const [label, open] of [["alone", () => null], ["with partners", openDetector]]) {
  const runs = [];
  for (let seed = 1; seed <= Number(seeds); seed++) runs.push(await stepsToLearn(seed, await open()));
  const median = runs.sort((a, b) => a - b)[runs.length >> 1];
  console.log(`${label}: ${median} steps to the shortest path`);
}
service.close();
