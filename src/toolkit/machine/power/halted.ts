import type { Power, PowerState } from '../../../sdk/index.ts';

/** A machine that is paused or busy may yet come back by itself, so it is still waited for. */
const HALTED: Partial<Record<PowerState, string>> = {
  stopped: 'it stopped',
  saved: 'it was suspended',
  crashed: 'it crashed',
  missing: 'it is gone',
};

/** Returns a probe that says why waiting for the guest is pointless, or undefined while it is not. */
export function watchForHalt(power: Power): () => Promise<string | undefined> {
  let haltedAt: number | undefined;
  return async () => {
    const state = await power.state();
    const why = HALTED[state];
    haltedAt = why ? (haltedAt ?? Date.now()) : undefined;
    if (haltedAt === undefined || Date.now() - haltedAt < (power.traits?.rebootGapMs ?? 0)) return undefined;
    return state === 'crashed' && power.fault ? power.fault() : why;
  };
}
