/** Reads the state at the given path without root's privileges, and prints its records or the error as JSON. */
import { openStore } from '../../../src/state/open.ts';
import { messageOf, remedyOf } from '../../../src/util/errors.ts';

const NOBODY = 65534;
if (process.getuid?.() === 0) process.setuid?.(NOBODY);

try {
  const store = await openStore({ directory: '.', stack: 'default', state: process.argv[2] });
  console.log(JSON.stringify((await store.read()).objects));
} catch (error) {
  console.log(JSON.stringify({ message: messageOf(error), remedy: remedyOf(error) }));
}
