import { type Command, Option } from 'commander';
import { collect, withDeny, withExecution, withJson, withSelection } from '../options.ts';
import { add } from './command.ts';

export function addPlanAndApplyCommands(program: Command): void {
  const load = () => import('../commands/apply.ts');
  const replace = ['--replace <address>', 'replace this even if it has not changed (repeatable)', collect] as const;
  const restore = ['--restore', 'bring back a matching object from the trash, in place of making a new one'] as const;
  const plan = add(
    program,
    'plan',
    'show what apply would do',
    'plan --var nodes=3',
    async () => (await import('../commands/plan.ts')).plan,
  );
  withDeny(withSelection(plan))
    .option(...replace)
    .option(...restore)
    .option('--destroy', 'show what destroy would do')
    .option('--detailed-exitcode', 'exit with 2 if there are changes')
    .option('--out <file>', 'save the plan, for "vmctl apply FILE"')
    .addOption(new Option('--markdown', 'print a pull-request comment').conflicts('json'))
    .addOption(
      new Option('--drift', "show only what changed behind vmctl's back").conflicts([
        'out',
        'destroy',
        'replace',
        'restore',
        'deny',
        'policy',
      ]),
    )
    .option('--strict', 'with --drift: also show what others added to the objects');
  const apply = add(
    program,
    'apply [planfile]',
    'make the hosts match the manifests, or carry out a saved plan',
    'apply --auto-approve',
    async () => (await load()).apply,
  );
  withDeny(withExecution(withSelection(apply)))
    .option(...replace)
    .option(...restore);
  const show = add(
    program,
    'show <planfile>',
    'print a saved plan',
    'show reviewed.plan --markdown',
    async () => (await import('../commands/show-plan.ts')).show,
  );
  withJson(show).addOption(new Option('--markdown', 'print a pull-request comment').conflicts('json'));

  const destroy = add(
    program,
    'destroy',
    'delete all that the state tracks',
    'destroy --keep-protected',
    async () => (await load()).destroy,
  );
  withDeny(withExecution(withSelection(destroy))).option(
    '--keep-protected',
    'keep protected objects and what they need',
  );
}
