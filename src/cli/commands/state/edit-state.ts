import { resolve } from 'node:path';
import { handOverRecords, moveRecords, removeRecords, taintRecords, untaintRecords } from '../../../engine/index.ts';
import { refuseUnlisted } from '../../../manifest/load/header.ts';
import { isSharedDatabase } from '../../../state/open.ts';
import { UserError } from '../../../util/errors.ts';
import type { Handler } from '../../definitions/command.ts';
import { actionContext } from '../../engine-inputs.ts';
import type { Invocation } from '../../invocation.ts';
import { admit, headerOf, homeOf, withStore } from '../../state-access.ts';

export const taint: Handler = async (invocation, scope = '') => {
  for (const address of await taintRecords(actionContext(invocation), scope))
    invocation.out.prose(`${address} is tainted: the next apply replaces it.`);
  return 0;
};

export const untaint: Handler = async (invocation, scope = '') => {
  for (const address of await untaintRecords(actionContext(invocation), scope))
    invocation.out.prose(`${address} is no longer tainted.`);
  return 0;
};

export const remove: Handler<{ readonly provider?: string }> = async (invocation, scope) => {
  const { provider } = invocation.options;
  if (!scope && !provider)
    throw new UserError('nothing is named', 'Give an address, or --provider for all that is on one host.');
  for (const address of await removeRecords(actionContext(invocation), scope, provider || undefined))
    invocation.out.prose(`Forgot ${address}. It stays on the host.`);
  return 0;
};

interface MoveFlags {
  readonly toStack?: string;
  readonly toProject?: string;
  readonly toState?: string;
}

/** A URL loses its password. */
async function spelledOut(state: string): Promise<string> {
  return isSharedDatabase(state)
    ? (await import('../../../state/postgres/url.ts')).serverAt(state).label
    : resolve(state);
}

async function handOver(invocation: Invocation<MoveFlags>, from: string, to: string): Promise<void> {
  const { options, out, err } = invocation;
  const { toStack: stack = options.stack, toProject, toState } = options;
  const state = toState ?? options.state;
  if (toState === undefined && !isSharedDatabase(state) && (state !== undefined || toProject !== undefined))
    throw new UserError('that stack is not in this state, which is a file', 'Name its file or URL with --to-state.');
  const isOwn = toProject === undefined && toState === undefined;
  if (isOwn) refuseUnlisted(stack, (await headerOf(invocation)).stacks);
  const target = {
    stack,
    state,
    ...(toProject !== undefined && { project: toProject || undefined, claim: undefined }),
  };
  const flags = [
    `--stack ${options.stack} --to-stack ${stack}`,
    ...(toProject === undefined ? [] : [`--to-project '${toProject}'`]),
    ...(toState === undefined ? [] : [`--to-state '${await spelledOut(toState)}'`]),
  ].join(' ');
  const moves = await handOverRecords(actionContext(invocation), {
    from,
    to,
    flags,
    ownTarget: isOwn
      ? { home: await homeOf(invocation), admit: (there) => admit(invocation, there, stack) }
      : undefined,
    withTarget: (work) => withStore(invocation, work, target),
  });
  for (const moved of moves) out.prose(`Moved ${moved.from} to ${moved.to} in the stack ${stack}.`);
  err.prose(`Move its declaration too: unless ${stack} declares it, the next apply there deletes it.`);
}

export const move: Handler<MoveFlags> = async (invocation, from = '', to) => {
  const { toStack, toProject, toState } = invocation.options;
  if ((toStack ?? toProject ?? toState) !== undefined) await handOver(invocation, from, to ?? from);
  else if (to === undefined)
    throw new UserError('the new address is missing', 'Write "state mv FROM TO", or give --to-stack.');
  else
    for (const moved of await moveRecords(actionContext(invocation), { from, to }))
      invocation.out.prose(`Moved ${moved.from} to ${moved.to}.`);
  return 0;
};
