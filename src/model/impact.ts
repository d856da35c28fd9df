import { isWithin } from './address.ts';

/** From the mildest to the worst. */
const IMPACTS = ['none', 'live', 'restart', 'data-loss'] as const;

/** How much a change disrupts its object. */
export type Impact = (typeof IMPACTS)[number];

export function isImpact(value: unknown): value is Impact {
  return IMPACTS.some((impact) => impact === value);
}

export function worst(impacts: readonly Impact[]): Impact {
  return IMPACTS.findLast((impact) => impacts.includes(impact)) ?? 'none';
}

export function isAtLeast(impact: Impact, limit: Impact): boolean {
  return IMPACTS.indexOf(impact) >= IMPACTS.indexOf(limit);
}

/** From `--allow`: what is within the address may have this impact, or a milder one. */
export interface Allowance {
  readonly impact: Impact;
  readonly address: string;
}

/** `--deny` and its exceptions. */
export interface Gate {
  readonly deny?: readonly Impact[];
  readonly allow?: readonly Allowance[];
}

export function isDenied(address: string, impact: Impact, { deny = [], allow = [] }: Gate): boolean {
  const isAllowed = (one: Allowance) => isWithin(address, one.address) && isAtLeast(one.impact, impact);
  return deny.some((limit) => isAtLeast(impact, limit)) && !allow.some(isAllowed);
}
