import { enableCompileCache } from './compile-cache.ts';
import { watchForWriteFailures } from './write-failures.ts';

enableCompileCache();
watchForWriteFailures();

// Node exits with status 0 if a pending promise is all that is left. An unfinished command must fail instead.
const exitAsStalled = () => process.exit(1);
process.once('beforeExit', exitAsStalled);

// The import is dynamic because Node caches only the modules that are loaded after the cache is enabled.
void import('./program.ts')
  .then(({ buildProgram }) => buildProgram().parseAsync())
  .then(() => process.off('beforeExit', exitAsStalled));
