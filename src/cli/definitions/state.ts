import type { Command } from 'commander';
import { positiveInteger, withJson, withLock } from '../options.ts';
import { add } from './command.ts';

export function addStateCommands(program: Command): void {
  const edit = () => import('../commands/edit-state.ts');
  const show = () => import('../commands/show-state.ts');
  withLock(
    add(
      program,
      'taint <address>',
      'have the next apply replace a resource',
      "taint 'web[0]'",
      async () => (await edit()).taint,
    ),
  );
  withLock(
    add(program, 'untaint <address>', 'take a taint back', "untaint 'web[0]'", async () => (await edit()).untaint),
  );
  withJson(
    add(
      program,
      'output [name]',
      "print the last apply's outputs",
      'output ips --json',
      async () => (await show()).output,
    ),
  );
  withJson(
    add(program, 'history', 'list past runs and their steps', 'history --limit 1', async () => (await show()).history),
  ).option('--limit <n>', 'how many runs (default: 10)', positiveInteger);

  const state = program
    .command('state')
    .description('inspect and repair the state')
    .addHelpText('after', '\nExample:\n  vmctl state list');
  withJson(add(state, 'list', 'list tracked objects', 'state list --json', async () => (await show()).list));
  withJson(
    add(
      state,
      'show <address>',
      'show what is recorded of an object',
      "state show 'web[0]'",
      async () => (await show()).show,
    ),
  );
  withLock(
    add(
      state,
      'rm <address>',
      'stop tracking objects, and leave them on the host',
      'state rm old_host_vm',
      async () => (await edit()).forget,
    ),
  );
  add(state, 'backup [file]', 'copy the state', 'state backup before-upgrade.db', async () => (await edit()).backup);
  withLock(
    add(
      state,
      'restore [file]',
      "put a backup, by default the newest, in the state's place",
      'state restore',
      async () => (await edit()).restore,
    ),
  );
}
