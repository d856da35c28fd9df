/** What a change costs, for the sorts of field that every platform has. */
import { formatSize } from '../util/units.ts';

interface Change {
  readonly before: unknown;
  readonly after: unknown;
}

/** For a size. One that the manifest drops stays. */
export const growOnly = {
  effect({ before, after }: Change): 'ignore' | 'live' | { refuse: string; remedy: string } {
    if (after === undefined) return 'ignore';
    if (typeof before !== 'number' || typeof after !== 'number' || after > before) return 'live';
    return {
      refuse: `cannot shrink from ${formatSize(before)}`,
      remedy: 'Keep the size, or use --replace, which loses its data.',
    };
  },
};

/** For a field that the host fills in when it is unset: dropping it from the manifest keeps what is there. */
export function unlessDropped<const Effect>(effect: Effect): { effect(change: Change): Effect | 'ignore' } {
  return { effect: ({ after }) => (after === undefined ? 'ignore' : effect) };
}

/** For `running`: a start disturbs nothing, and a stop does. */
export const powerRule = { effect: ({ after }: Change): 'live' | 'restart' => (after === true ? 'live' : 'restart') };
