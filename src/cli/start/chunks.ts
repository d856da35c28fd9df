/** Runs the built program, whose chunks are scripts so that their compiled code can be kept between runs. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Script } from 'node:vm';
import { CodeCache } from './code-cache.ts';

type Require = (name: string) => unknown;
type Chunk = (module: { exports: unknown }, require: Require) => void;

/** `requirePackage` finds Node's own modules, and the packages that are not bundled. */
export function start(directory: string, requirePackage: Require): void {
  const cache = CodeCache.open();
  const modules = new Map<string, { exports: unknown }>();

  function load(name: string): unknown {
    if (!name.startsWith('./')) return requirePackage(name);
    let module = modules.get(name);
    if (!module) {
      module = { exports: {} };
      modules.set(name, module);
      const filename = join(directory, name);
      const source = readFileSync(filename);
      const compile = (cachedData?: Buffer) => new Script(source.toString(), { filename, cachedData });
      const script = cache ? cache.script(name, source, compile) : compile();
      (script.runInThisContext() as Chunk)(module, load);
    }
    return module.exports;
  }

  // V8 compiles a function when it is first called, so a run that failed early has little worth keeping.
  process.on('exit', (status) => (status === 0 || status === 2) && cache?.save());
  load('./main.js');
}
