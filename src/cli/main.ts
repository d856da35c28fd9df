import { buildProgram } from './program.ts';

// A reader that has gone, or a lost terminal, must not end a run in the middle of a step.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

// Each command sets its status when it ends. One that is left waiting for nothing must not pass for a success.
process.exitCode = 1;
void buildProgram().parseAsync();
