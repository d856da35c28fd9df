import { buildProgram } from './program.ts';

// A reader that has gone, or a lost terminal, must not end a run in the middle of a step.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

// Node ends a program that is left waiting for nothing, which must not pass for a success.
const stalled = () => process.exit(1);
process.once('beforeExit', stalled);
void buildProgram()
  .parseAsync()
  .then(() => process.off('beforeExit', stalled));
