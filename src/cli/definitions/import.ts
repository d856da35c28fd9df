import type { Command } from 'commander';
import { withLock, withVariables } from '../options.ts';
import { add } from './command.ts';

export function addImportCommand(program: Command): void {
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
}
