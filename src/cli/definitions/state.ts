import type { Command } from 'commander';
import { positiveInteger, withJson, withLock, withVariables } from '../options.ts';
import { add, declare } from './command.ts';

export function addStateCommands(program: Command): void {
  const edit = () => import('../commands/state/edit-state.ts');
  const copy = () => import('../commands/state/copy-state.ts');
  const list = () => import('../commands/state/list-state.ts');
  const show = () => import('../commands/state/show-state.ts');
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
      async () => (await import('../commands/output.ts')).output,
    ),
  );
  withJson(
    add(
      program,
      'history [address]',
      'list past runs: who changed what, from which commit',
      'history db --limit 3',
      async () => (await import('../commands/history.ts')).history,
    ),
  ).option('--limit <n>', 'how many runs (default: 10)', positiveInteger);

  const stack = declare(program, 'stack', 'show the stacks', 'stack list');
  withJson(
    add(
      stack,
      'list',
      "list the project's stacks",
      'stack list --all',
      async () => (await import('../commands/state/list-stacks.ts')).list,
    ),
  ).option('--all', 'also those of the other projects in the database');

  const state = declare(program, 'state', 'inspect and repair the state', 'state list');
  withJson(add(state, 'list', 'list tracked objects', 'state list --json', async () => (await list()).list));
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
      'rm [address]',
      'stop tracking objects, and leave them on the host',
      'state rm old_host_vm',
      async () => (await edit()).remove,
    ),
  ).option('--provider <key>', 'only what is on this host, as when it is lost for good');
  withLock(
    add(
      state,
      'mv <from> [to]',
      'give objects another address, or hand them to another stack',
      `state mv 'web[0]' 'web["a"]'`,
      async () => (await edit()).move,
    ),
  )
    .option('--to-stack <name>', 'the stack that gets them')
    .option('--to-project <name>', 'its project (default: the same)')
    .option('--to-state <path|url>', 'its state (default: the same)');
  add(state, 'backup [file]', 'copy the state', 'state backup before-upgrade.db', async () => (await copy()).backup);
  withLock(
    add(
      state,
      'restore [backup]',
      "put a backup, by default the newest, in the state's place",
      'state restore',
      async () => (await copy()).restore,
    ),
  );
  withLock(
    add(
      state,
      'migrate [target]',
      'move the stack to a PostgreSQL URL or a file, by default .vmctl/STACK.db',
      'state migrate postgres://vmctl@db.example.org/vmctl',
      async () => (await copy()).migrate,
    ),
  )
    .option('--to-stack <name>', "the stack's name there (default: the same)")
    .option('--to-project <name>', "its project there (default: the manifest's)");
  withLock(
    add(
      state,
      'rekey',
      'seal the state and its backups under VMCTL_NEW_PASSPHRASE',
      'state rekey',
      async () => (await copy()).rekey,
    ),
  );
  const recover = add(
    state,
    'recover',
    'rebuild a lost state from the ownership marks and the manifest',
    'state recover',
    async () => (await import('../commands/state/recover.ts')).recover,
  );
  withJson(withLock(withVariables(recover)))
    .option('--auto-approve', 'do not ask')
    .option('--lineage <id>', 'the lost state, where the marks name several');
}
