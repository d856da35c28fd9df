import { Command, Option } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import type { Invocation } from './invocation.ts';
import {
  collect,
  type Options,
  positiveInteger,
  withExecution,
  withJson,
  withLock,
  withSelection,
  withVariables,
} from './options.ts';

/** Gives the exit status, or nothing for 0. */
export type Handler = (invocation: Invocation, ...args: (string | undefined)[]) => Promise<number | undefined>;

/** A command's code is loaded only when it runs, which keeps --help and --version quick. */
function add(
  parent: Command,
  usage: string,
  description: string,
  example: string,
  load: () => Promise<Handler>,
): Command {
  return parent
    .command(usage)
    .description(description)
    .addHelpText('after', `\nExample:\n  vmctl ${example}`)
    .action(async function (this: Command) {
      const { invoke } = await import('./invocation.ts');
      await invoke(this.optsWithGlobals<Options>(), async (invocation) => (await load())(invocation, ...this.args));
    });
}

function addChangeCommands(program: Command): void {
  const load = () => import('./commands/converge.ts');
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
  withJson(
    withVariables(
      add(
        program,
        'validate',
        'check the manifests, with no host',
        'validate -C examples/two-networks',
        async () => (await import('./commands/validate.ts')).validate,
      ),
    ),
  );
}

function addStateCommands(program: Command): void {
  const edit = () => import('./commands/edit-state.ts');
  const show = () => import('./commands/show-state.ts');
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

export function buildProgram(): Command {
  const program = new Command('vmctl')
    .description('Makes VMs, disks and networks match YAML manifests.')
    .version(manifest.version)
    .configureHelp({ showGlobalOptions: true })
    .option('-C, --chdir <dir>', "the project's folder", '.')
    .option('--stack <name>', 'which of its states to use', 'default')
    .addOption(new Option('--state <path>', 'where the state is (default: .vmctl/STACK.db)').env('VMCTL_STATE'))
    .option('--no-color', 'print no colours')
    .option('--verbose', 'show every step')
    .addHelpText('after', '\nExample:\n  vmctl plan && vmctl apply');
  addChangeCommands(program);
  addStateCommands(program);
  return program;
}
