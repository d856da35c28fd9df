import { changePower, type PowerCommand } from '../../../engine/index.ts';
import type { Handler } from '../../definitions/command.ts';
import { actionContext } from '../../engine-inputs.ts';
import { showingProgress } from '../../render/progress.ts';
import { namedOrAll } from './selection.ts';

export function power(command: PowerCommand): Handler<{ all?: boolean }> {
  return async (invocation, ...words) => {
    const { all, parallelism } = invocation.options;
    const { result } = await changePower(actionContext(invocation), {
      ...{ command, parallelism, addresses: namedOrAll(words, all) },
      withProgress: (run) => showingProgress(invocation, 'command', run),
    });
    return result === 'succeeded' ? 0 : 1;
  };
}
