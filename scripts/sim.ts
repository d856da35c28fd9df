import { parseArgs } from 'node:util';
import { simulate } from '../fixtures/sim/simulate.ts';
import { messageOf } from '../src/util/errors.ts';

const { values } = parseArgs({
  options: {
    runs: { type: 'string' },
    seed: { type: 'string' },
    path: { type: 'string' },
    undo: { type: 'boolean' },
    moves: { type: 'boolean' },
  },
});
const runs = Number(values.runs ?? 1000);
const seed = Number(values.seed ?? Math.floor(Math.random() * 2 ** 31));

console.log(`Simulating ${runs} runs with seed ${seed}.`);
try {
  await simulate({ runs, seed, path: values.path, undo: values.undo, moves: values.moves });
  console.log(`All ${runs} converged, in ${Math.round(process.uptime())} s.`);
} catch (error) {
  console.error(
    `${messageOf(error)}\n\nReplay it with: npm run sim -- --runs ${runs} --seed ${seed}${values.undo ? ' --undo' : ''}${values.moves ? ' --moves' : ''}`,
  );
  process.exitCode = 1;
}
