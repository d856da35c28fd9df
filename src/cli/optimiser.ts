import { setFlagsFromString } from 'node:v8';

/**
 * Node 20 optimises a function after about 200 KB of its bytecode has run. Most runs of vmctl end before that pays off,
 * and on two cores the compiler slows the plan down. Later versions have a cheaper compiler, and lack this flag.
 */
export function optimiseLater(): void {
  if (process.versions.node.startsWith('20.')) setFlagsFromString('--interrupt-budget=1000000');
}
