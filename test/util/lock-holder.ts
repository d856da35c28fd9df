// Holds a named lock until it is killed. Usage: lock-holder.ts DIRECTORY NAME MODE
import { setTimeout as pause } from 'node:timers/promises';
import { fileLocks } from '../../src/util/named-locks.ts';

const [directory = '', name = '', mode] = process.argv.slice(2);
await fileLocks(directory).hold([{ name, mode: mode as 'shared' | 'exclusive' }], AbortSignal.timeout(60_000), () => {
  console.log('held');
  return pause(120_000);
});
