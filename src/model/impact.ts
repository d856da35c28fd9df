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
