import type { Command } from 'commander';
import type { Invocation } from '../invocation.ts';
import type { Options } from '../options.ts';

/** Gives the exit status, or nothing for 0. `Own` holds the flags that only this command has. */
export type Handler<Own = unknown> = (
  invocation: Invocation<Own>,
  ...args: (string | undefined)[]
) => Promise<number | undefined>;

/** Every command has an example, and a mistake in its flags says where to find it. */
export function declare(parent: Command, usage: string, description: string, example: string): Command {
  const command = parent.command(usage);
  const words = [parent.parent?.name(), parent.name(), command.name()].filter(Boolean).join(' ');
  return command
    .description(description)
    .addHelpText('after', `\nExample:\n  vmctl ${example}`)
    .showHelpAfterError(`  See "${words} --help".`);
}

/** A command's code is loaded only when it runs, which keeps --help and --version quick. */
export function add<Own>(
  parent: Command,
  usage: string,
  description: string,
  example: string,
  load: () => Promise<Handler<Own>>,
): Command {
  return declare(parent, usage, description, example).action(async function (this: Command) {
    const { invoke } = await import('../invocation.ts');
    await invoke(this.optsWithGlobals<Options & Own & object>(), async (invocation) =>
      (await load())(invocation, ...this.args),
    );
  });
}
