import { buildProgram } from './program.ts';

// A reader that has gone, or a lost terminal, must not end a run in the middle of a step.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

await buildProgram().parseAsync();
