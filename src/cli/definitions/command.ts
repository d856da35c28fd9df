import type { Command } from 'commander';
import type { Invocation } from '../invocation.ts';
import type { Options } from '../options.ts';

/** Returns the exit status, or undefined for 0. `Own` holds the flags that only this command has. */
export type Handler<Own = unknown> = (
  invocation: Invocation<Own>,
  ...args: (string | undefined)[]
) => Promise<number | undefined>;

/** Declares a command with no handler. Its help ends with the example, and a usage error points to that help. */
export function declare(parent: Command, usage: string, description: string, example: string): Command {
  const command = parent.command(usage);
  const words = [parent.parent?.name(), parent.name(), command.name()].filter(Boolean).join(' ');
  return command
    .description(description)
    .addHelpText('after', `\nExample:\n  vmctl ${example}`)
    .showHelpAfterError(`  See "${words} --help".`);
}

/** Declares a command whose handler is loaded only when it runs, which keeps --help and --version quick. */
export function add<Own>(
  parent: Command,
  usage: string,
  description: string,
  example: string,
  load: () => Promise<Handler<Own>>,
): Command {
  return declare(parent, usage, description, example).action(async function (this: Command) {
    const { invoke } = await import('../invocation.ts');
    await invoke(this.optsWithGlobals<Options & Own & object>(), async (invocation) => {
      const handler = await load();
      (await import('../optimiser.ts')).optimiseLater();
      return handler(invocation, ...this.args);
    });
  });
}
