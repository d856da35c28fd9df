import { moveRecords, removeRecords, taintRecords, untaintRecords } from '../../engine/index.ts';
import { UserError } from '../../util/errors.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';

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

export const move: Handler = async (invocation, from = '', to = '') => {
  for (const moved of await moveRecords(actionContext(invocation), { from, to }))
    invocation.out.prose(`Moved ${moved.from} to ${moved.to}.`);
  return 0;
};
