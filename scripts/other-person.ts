/** Usage: npm run other-person -- libvirt|lxd [--runs N] [--seed N] [--jobs N] */
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { loadLab, obstacleTo, startLab } from '../fixtures/labs/labs.ts';
import { drawHistory, type History, shorterThan } from '../fixtures/other-person/history.ts';
import { libvirt } from '../fixtures/other-person/libvirt/scene.ts';
import { lxd } from '../fixtures/other-person/lxd/scene.ts';
import type { Platform } from '../fixtures/other-person/platform.ts';
import { play, type Verdict } from '../fixtures/other-person/play.ts';
import { Tally } from '../fixtures/other-person/tally.ts';
import { installPackages } from '../fixtures/packages.ts';

function quit(message: string): never {
  console.error(message);
  process.exit(1);
}

const number = { type: 'string' } as const;
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { runs: number, seed: number, jobs: number },
});

function whole(flag: keyof typeof values, otherwise: number): number {
  const value = Number(values[flag] ?? otherwise);
  return Number.isInteger(value) && value > 0 ? value : quit(`--${flag} must be a whole number above 0.`);
}

const [name = ''] = positionals;
const platform = new Map<string, Platform>(Object.entries({ libvirt, lxd })).get(name) ?? quit('Name libvirt or lxd.');
const runs = whole('runs', 100);
const firstSeed = whole('seed', Math.ceil(Math.random() * 2 ** 30));
// A history mostly waits for its daemon, so several at once are faster even on two cores.
const jobs = whole('jobs', 4);

const definition = await loadLab(name);
await installPackages(definition.packages);
const obstacle = obstacleTo(definition);
if (obstacle) quit(`The ${name} lab cannot run, since ${obstacle}.`);
const lab = await startLab(name);
const stopping = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => stopping.abort());

function report(title: string, history: History, { reasons }: Verdict): void {
  console.log([`${title}: ${JSON.stringify(history)}`, ...reasons].join('\n  '));
}

/** Leaves out one action after another, for as long as the history still fails. */
async function shorten(history: History): Promise<void> {
  for (const shorter of shorterThan(history)) {
    const verdict = await play(platform, lab, shorter);
    if (verdict.result !== 'failed') continue;
    report('Also fails', shorter, verdict);
    return shorten(shorter);
  }
}

const tally = new Tally();
let begun = 0;

async function work(): Promise<void> {
  while (begun < runs && !stopping.signal.aborted) {
    const seed = firstSeed + begun++;
    const history = drawHistory(seed, platform.actions);
    const verdict = await play(platform, lab, history);
    tally.add(history, verdict);
    if (verdict.result !== 'failed') continue;
    report(`Seed ${seed} fails`, history, verdict);
    if (runs === 1) await shorten(history);
  }
}

try {
  Object.assign(process.env, lab.env, {
    XDG_STATE_HOME: join(lab.directory, 'state'),
    VMCTL_CACHE_DIR: join(lab.directory, 'images'),
  });
  await platform.prepare(lab);
  console.log(`Playing ${runs} histories on ${name}, from seed ${firstSeed}.`);
  await Promise.all(Array.from({ length: jobs }, work));
  console.log(`${tally.details()}\n\n${name}: ${tally.summary()}, in ${Math.round(process.uptime())} s.`);
  const failure = stopping.signal.aborted ? `interrupted after ${begun} histories` : tally.failure();
  if (failure) {
    console.error(
      `Failed: ${failure}. To replay and shorten one: npm run other-person -- ${name} --runs 1 --seed SEED`,
    );
    process.exitCode = 1;
  }
} finally {
  await lab.stop();
}
