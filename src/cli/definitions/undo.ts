import type { Command } from 'commander';
import { collect, positiveInteger, withDeny, withExecution, withJson, withLock, withVariables } from '../options.ts';
import { add, declare } from './command.ts';

function addTrashCommands(program: Command): void {
  const load = () => import('../commands/undo.ts');
  const undo = add(
    program,
    'undo',
    'take back the last apply or destroy, with its data',
    'undo',
    async () => (await load()).undo,
  );
  withDeny(withExecution(withJson(undo))).option(
    '--var <name=value>',
    'override a stored variable (repeatable)',
    collect,
  );
  const trash = declare(program, 'trash', 'show and delete what undo keeps', 'trash list');
  withJson(add(trash, 'list', 'list kept objects', 'trash list --json', async () => (await load()).list));
  const empty = add(
    trash,
    'empty [address...]',
    'delete kept objects for good, by default all',
    'trash empty web',
    async () => (await load()).empty,
  );
  withExecution(withJson(withVariables(empty)));
}

function addSnapshotCommands(program: Command): void {
  const load = () => import('../commands/machines/snapshot.ts');
  const snapshot = declare(
    program,
    'snapshot',
    "use the platforms' own snapshots of machines",
    'snapshot create before-upgrade',
  );
  const command = (action: 'create' | 'revert' | 'delete', description: string) =>
    withJson(
      withVariables(
        add(snapshot, `${action} <name> [machine...]`, description, `snapshot ${action} before-upgrade db`, async () =>
          (await load()).change(action),
        ),
      ),
    );
  withLock(command('create', 'take a snapshot, by default of every machine')).option(
    '--parallelism <n>',
    'machines at a time (default: 16)',
    positiveInteger,
  );
  withJson(
    withVariables(
      add(snapshot, 'list [machine...]', 'list snapshots', 'snapshot list --json', async () => (await load()).list),
    ),
  );
  withExecution(command('revert', 'go back to a snapshot, and lose all that is newer'));
  withExecution(command('delete', 'delete a snapshot'));
}

export function addUndoCommands(program: Command): void {
  addTrashCommands(program);
  addSnapshotCommands(program);
}
