import { type Command, InvalidArgumentError } from 'commander';
import { normaliseAddress } from '../model/address.ts';
import type { Allowance, Impact } from '../model/impact.ts';
import { parseDuration } from '../util/units.ts';

/** The flags that several commands share, as commander parses them. Only those that a command declares can be set. */
export interface Options {
  readonly chdir: string;
  readonly stack: string;
  /** In place of the manifest's. Empty for a project with no name. */
  readonly project?: string;
  readonly state?: string;
  readonly color: boolean;
  readonly verbose?: boolean;
  readonly json?: boolean;
  readonly var?: readonly string[];
  readonly varFile?: readonly string[];
  readonly target?: readonly string[];
  readonly exclude?: readonly string[];
  readonly replace?: readonly string[];
  readonly deny?: readonly Impact[];
  readonly allow?: readonly Allowance[];
  readonly policy?: readonly string[];
  readonly destroy?: boolean;
  readonly restore?: boolean;
  readonly keepProtected?: boolean;
  readonly detailedExitcode?: boolean;
  readonly autoApprove?: boolean;
  readonly parallelism?: number;
  readonly lockTimeout?: number;
  readonly limit?: number;
}

/** The parser for a repeatable flag. */
export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

export function positiveInteger(text: string): number {
  if (!/^[1-9]\d{0,5}$/.test(text)) throw new InvalidArgumentError('Give a whole number above 0.');
  return Number(text);
}

export function duration(text: string): number {
  const ms = text === '0' ? 0 : parseDuration(text);
  if (ms === undefined) throw new InvalidArgumentError('Write it like 90s or 5m.');
  return ms;
}

export function withVariables(command: Command): Command {
  return command
    .option('--var <name=value>', 'set a variable (repeatable)', collect)
    .option('--var-file <file>', 'set variables from a YAML or JSON file (repeatable)', collect);
}

export function withJson(command: Command): Command {
  return command.option('--json', 'print JSON');
}

export function withLock(command: Command): Command {
  return command.option('--lock-timeout <duration>', 'wait this long for another run to release the state', duration);
}

export function withSelection(command: Command): Command {
  return withJson(withVariables(command))
    .option('--target <address>', 'only this address or provider, and what it needs (repeatable)', collect)
    .option('--exclude <address>', 'not this address or provider, nor what needs it (repeatable)', collect);
}

function impacts(text: string, earlier: Impact[] = []): Impact[] {
  const named = text.split(',').map((word) => (['data-loss', 'restart', 'live'] as const).find((it) => it === word));
  if (named.includes(undefined)) throw new InvalidArgumentError('Choose from data-loss, restart and live.');
  return [...earlier, ...(named as Impact[])];
}

function allowance(text: string, earlier: Allowance[] = []): Allowance[] {
  const [, word = '', address] = /^([^=,]*)=(.+)$/s.exec(text) ?? [];
  if (!address) throw new InvalidArgumentError('Write it like data-loss=web[0].');
  return [...earlier, ...impacts(word).map((impact) => ({ impact, address: normaliseAddress(address) }))];
}

export function withPolicy(command: Command): Command {
  return command.option('--policy <path>', 'also run the checks in this file or folder (repeatable)', collect);
}

export function withDeny(command: Command): Command {
  return withPolicy(command)
    .option('--deny <impact>', 'fail if a change has this impact or worse: data-loss, restart or live', impacts)
    .option('--allow <impact=address>', 'make one exception to --deny (repeatable)', allowance);
}

export function withExecution(command: Command): Command {
  return withLock(command)
    .option('--auto-approve', 'do not ask')
    .option('--parallelism <n>', 'operations and provision steps at a time (default: 16)', positiveInteger);
}
