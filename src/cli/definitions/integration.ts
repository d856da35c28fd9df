import type { Command } from 'commander';
import { withJson, withVariables } from '../options.ts';
import { add } from './command.ts';

export function addIntegrationCommands(program: Command): void {
  const inventory = add(
    program,
    'inventory',
    'print the machines as an Ansible inventory',
    'inventory > hosts.yml',
    async () => (await import('../commands/inventory.ts')).inventory,
  );
  withJson(withVariables(inventory))
    .option('--list', 'print the JSON that Ansible expects of an inventory script')
    .option('--host <name>', "print one machine's variables, as an inventory script does")
    .option('--bastion <host>', 'reach the machines through this one, or through [user@]host[:port]')
    .option('--user <name>', 'log in as this user where the manifest names none');

  const load = () => import('../commands/completion.ts');
  add(
    program,
    'completion <shell>',
    'print the completion script for bash, zsh or fish',
    'completion bash > ~/.local/share/bash-completion/completions/vmctl',
    async () => (await load()).completion,
  );
  // The completion scripts call this with the words typed so far, after "--".
  program.command('__complete [words...]', { hidden: true }).action(async (words: string[]) => {
    const { complete } = await import('../completion/candidates.ts');
    process.stdout.write((await complete(program, words)).map((line) => `${line}\n`).join(''));
  });
}
