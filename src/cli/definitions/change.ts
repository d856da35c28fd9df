import type { Command } from 'commander';
import { collect, withExecution, withSelection } from '../options.ts';
import { add } from './command.ts';

export function addChangeCommands(program: Command): void {
  const load = () => import('../commands/converge.ts');
  const replace = ['--replace <address>', 'replace this even if it has not changed (repeatable)', collect] as const;
  withSelection(add(program, 'plan', 'show what apply would do', 'plan --var nodes=3', async () => (await load()).plan))
    .option(...replace)
    .option('--destroy', 'show what destroy would do')
    .option('--detailed-exitcode', 'exit with 2 if there are changes');
  const apply = add(
    program,
    'apply',
    'make the hosts match the manifests',
    'apply --auto-approve',
    async () => (await load()).apply,
  );
  withExecution(withSelection(apply)).option(...replace);
  const destroy = add(
    program,
    'destroy',
    'delete all that the state tracks',
    'destroy --keep-protected',
    async () => (await load()).destroy,
  );
  withExecution(withSelection(destroy)).option('--keep-protected', 'keep protected objects and what they need');
}
