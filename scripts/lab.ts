import { resolve } from 'node:path';
import { labNames, loadLab, obstacleTo } from '../fixtures/labs/labs.ts';
import { installPackages } from '../fixtures/packages.ts';
import { messageOf } from '../src/util/errors.ts';

const [verb, name, typed] = process.argv.slice(2);

try {
  if ((verb !== 'up' && verb !== 'down') || !name || !typed)
    throw new Error(`Usage: npm run lab -- up|down ${labNames().join('|')} DIR`);
  const directory = resolve(process.env.INIT_CWD ?? '.', typed);
  const lab = await loadLab(name);
  if (verb === 'up') {
    await installPackages(lab.packages);
    const obstacle = obstacleTo(lab);
    if (obstacle) throw new Error(`The ${name} lab cannot start: ${obstacle}.`);
  }
  await lab[verb](directory);
  console.log(verb === 'up' ? `The ${name} lab is up. To use it: . ${directory}/env` : `The ${name} lab is down.`);
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
