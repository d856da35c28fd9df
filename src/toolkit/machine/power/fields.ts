/** The fields that steer the power policy. A kind offers those that its platform can honour. */
import * as z from 'zod';
import type { Effect, FieldChange, Observation } from '../../../sdk/index.ts';

const DEFAULT_SHUTDOWN_TIMEOUT_MS = 120_000;

export interface PowerSpec {
  readonly name: string;
  readonly running: boolean;
  readonly shutdown_timeout?: number;
  readonly force_off?: boolean;
  readonly restart_policy?: 'restart' | 'next_run';
}

export const forceOffField = z
  .boolean()
  .optional()
  .describe('Whether the power is cut after shutdown_timeout. If not, the apply fails. Defaults to true.');

/** The rule for `running`: a start disturbs nothing, and a stop does. */
export const powerRule = { effect: ({ after }: FieldChange): Effect => (after === true ? 'live' : 'restart') };

export function shutdownTimeoutMs(
  { shutdown_timeout }: Pick<PowerSpec, 'shutdown_timeout'>,
  fallbackMs = DEFAULT_SHUTDOWN_TIMEOUT_MS,
): number {
  return shutdown_timeout ?? fallbackMs;
}

/** Whether a setting that the platform can hold back until the next start is left to wait for it. */
export function defersRestart({ restart_policy }: { readonly restart_policy?: unknown }): boolean {
  return restart_policy === 'next_run';
}

/** The effect of changing such a setting. */
export function deferrableRestart(seen: Observation | undefined): Effect {
  return seen && defersRestart(seen.values) ? 'none' : 'restart';
}
