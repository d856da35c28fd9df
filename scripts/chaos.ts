/** Usage: npm run chaos -- [LAB[/DRIVER]...] [--kills N] [--restarts N] [--peer-kills N] [--seed N] [--undo] */
import { parseArgs } from 'node:util';
import { arenaNames, loadArena } from '../fixtures/chaos/arena.ts';
import { runChaos } from '../fixtures/chaos/chaos.ts';
import type { Tally } from '../fixtures/chaos/tally.ts';
import { runUndoChaos } from '../fixtures/chaos/undo-chaos.ts';
import { loadLab, obstacleTo, startLab } from '../fixtures/labs/labs.ts';
import { installPackages } from '../fixtures/packages.ts';

const number = { type: 'string' } as const;
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { kills: number, restarts: number, seed: number, 'peer-kills': number, undo: { type: 'boolean' } },
});
const seed = Number(values.seed ?? Math.floor(Math.random() * 2 ** 31));

for (const name of positionals.length > 0 ? positionals : arenaNames()) {
  const [labName = name] = name.split('/');
  const definition = await loadLab(labName);
  await installPackages(definition.packages);
  const obstacle = obstacleTo(definition);
  if (obstacle) {
    console.error(`${name}: skipped, since ${obstacle}.`);
    process.exitCode = 1;
    continue;
  }
  const lab = await startLab(labName);
  try {
    const onRound = (tally: Tally) => console.error(tally.summary());
    const arena = await loadArena(name);
    const kills = Number(values.kills ?? 30);
    const tally = await (values.undo ? runUndoChaos : runChaos)(arena, lab, {
      kills,
      restarts: Number(values.restarts ?? 3),
      seed,
      onRound,
    });
    const faults = tally.failures();
    console.log([`${name}, seed ${seed}: ${tally.summary()}`, ...faults].join('\n  '));
    if (faults.length > 0) process.exitCode = 1;
    if (arena.peer && !values.undo)
      console.log(await arena.peer(lab, { kills: Number(values['peer-kills'] ?? kills), seed }));
  } finally {
    await lab.stop();
  }
}
