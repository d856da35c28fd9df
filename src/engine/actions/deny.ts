import { type Impact, isAtLeast } from '../../model/impact.ts';
import { UserError } from '../../util/errors.ts';
import type { Change } from '../plan/changes.ts';

const MOST_NAMED = 5;

/** `--deny`: throws if any change has one of the given impacts, or a worse one. */
export function refuseDenied(changes: readonly Change[], deny: readonly Impact[] = []): void {
  for (const limit of deny) {
    const denied = changes.filter(({ impact }) => isAtLeast(impact, limit));
    if (denied.length === 0) continue;
    const named = denied.slice(0, MOST_NAMED).map(({ action, address }) => `${action} ${address}`);
    const more = denied.length > MOST_NAMED ? ` and ${denied.length - MOST_NAMED} more` : '';
    throw new UserError(
      `--deny ${limit} refuses this plan: ${named.join(', ')}${more}`,
      'Nothing was changed. Take the edit back, leave it out with --exclude, or drop --deny to allow it.',
    );
  }
}
