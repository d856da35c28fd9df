import type { Command } from 'commander';
import { withJson, withLock, withVariables } from '../options.ts';
import { add } from './command.ts';

/** After the state commands, which `state recover` joins. */
export function addAdoptionCommands(program: Command): void {
  const importing = add(
    program,
    'import [address] [name]',
    'take over an existing object, by name or id, or all that a host has',
    "import 'web[0]' web-0\n  vmctl import --generate libvirt",
    async () => (await import('../commands/import.ts')).importCommand,
  );
  withLock(withVariables(importing))
    .option('--generate', 'write resources for all that is untracked; the argument is then a provider or a driver')
    .option('--out <file>', 'where --generate writes, or - for standard output');
  const recover = add(
    program.commands.find((command) => command.name() === 'state') ?? program,
    'recover',
    'rebuild a lost state from the ownership marks and the manifest',
    'state recover',
    async () => (await import('../commands/recover.ts')).recover,
  );
  withJson(withLock(withVariables(recover)))
    .option('--auto-approve', 'do not ask')
    .option('--lineage <id>', 'the lost state, where the marks name several');
}
