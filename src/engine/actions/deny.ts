import { type Gate, isDenied } from '../../model/impact.ts';
import { UserError } from '../../util/errors.ts';
import type { Change } from '../plan/changes.ts';

const MOST_NAMED = 5;

/** `--deny`: throws if any change has one of the given impacts, or a worse one, and no `--allow`. */
export function refuseDenied(changes: readonly Change[], deny: Gate['deny'] = [], allow: Gate['allow'] = []): void {
  for (const limit of deny) {
    const denied = changes.filter(({ address, impact }) => isDenied(address, impact, { deny: [limit], allow }));
    const [first] = denied;
    if (!first) continue;
    const named = denied.slice(0, MOST_NAMED).map(({ action, address }) => `${action} ${address}`);
    const more = denied.length > MOST_NAMED ? ` and ${denied.length - MOST_NAMED} more` : '';
    throw new UserError(
      `--deny ${limit} refuses this plan: ${named.join(', ')}${more}`,
      `Nothing was changed. Take the edit back, leave it out with --exclude, or make an exception, as in --allow '${first.impact}=${first.address}'.`,
    );
  }
}
