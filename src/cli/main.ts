import { enableCompileCache } from './compile-cache.ts';
import { watchForWriteFailures } from './write-failures.ts';

/** Time for closed connections to say goodbye. */
const LINGER_MS = 200;

enableCompileCache();
watchForWriteFailures();

// Node exits with status 0 if a pending promise is all that is left. An unfinished command must fail instead.
const exitAsStalled = () => process.exit(1);
process.once('beforeExit', exitAsStalled);

/** A socket, a timer or a helper process that was left over must not keep the program alive. */
async function exitOnceFlushed(): Promise<void> {
  process.off('beforeExit', exitAsStalled);
  const unflushed = [process.stdout, process.stderr].filter((stream) => stream.writableLength > 0);
  await Promise.all(unflushed.map((stream) => new Promise((resolve) => stream.write('', resolve))));
  // The timer does not hold up a program that can end by itself.
  setTimeout(() => process.exit(), LINGER_MS).unref();
}

// The import is dynamic because Node caches only the modules that are loaded after the cache is enabled.
void import('./program.ts').then(({ buildProgram }) => buildProgram().parseAsync()).then(exitOnceFlushed);
