import { enableCompileCache } from './compile-cache.ts';

enableCompileCache();

// A closed pipe or a lost terminal must not end a run in the middle of a step.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

// Node exits with status 0 if a pending promise is all that is left. An unfinished command must fail instead.
const exitAsStalled = () => process.exit(1);
process.once('beforeExit', exitAsStalled);

// The import is dynamic because Node caches only the modules that are loaded after the cache is enabled.
void import('./program.ts')
  .then(({ buildProgram }) => buildProgram().parseAsync())
  .then(() => process.off('beforeExit', exitAsStalled));
