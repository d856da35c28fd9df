import { DiagnosticsError } from '../model/diagnostic.ts';
import type { Place } from '../model/source-location.ts';
import { isList, isMap, Secret, type Value } from '../model/value.ts';

export const LIMITS = {
  yamlTokens: 3_000_000,
  totalYamlTokens: 10_000_000,
  yamlDocuments: 100_000,
  instances: 50_000,
  moduleLevels: 32,
  /** How deeply lists and maps may be nested as written, and once aliases and expressions are expanded. */
  nesting: 100,
  valueNesting: 250,
  /** The total weight (see `weightOf`) that the aliases of one file may expand to. */
  aliasWeight: 2_000_000,
  valueWeight: 2_000_000,
  totalWeight: 16_000_000,
  expressionSteps: 2_000_000,
  totalOperations: 50_000_000,
  /** Added to the total for each instance, so that each of many resources can search a list of them all. */
  operationsPerInstance: 100_000,
  templateLevels: 16,
} as const;

/** A string weighs one more for every this many characters. */
export const CHARACTERS_PER_WEIGHT = 16;

/** Stops the run at once. Continuing to collect errors would hit the limit again for every instance. */
export class LimitError extends DiagnosticsError {
  constructor(message: string, place: Place | undefined, remedy: string) {
    super([{ severity: 'error', message, place, remedy }]);
  }
}

export function formatLimit(limit: number): string {
  return String(limit).replace(/\B(?=(\d{3})+$)/g, ',');
}

export function tooManyInstances(place: Place): LimitError {
  const message = `a project can have at most ${formatLimit(LIMITS.instances)} instances`;
  return new LimitError(message, place, 'Check count and for_each, or split the project.');
}

const weights = new WeakMap<object, number>();
const MIN_CACHED_WEIGHT = 32;

/**
 * Returns a value's weight: roughly its number of items when written out. The weights of shared parts are cached, so a
 * value that grows exponentially is still measured in linear time.
 */
export function weightOf(value: Value): number {
  if (typeof value === 'string') return 1 + Math.floor(value.length / CHARACTERS_PER_WEIGHT);
  if (value instanceof Secret) return weightOf(value.reveal());
  if (!isList(value) && !isMap(value)) return 1;
  let weight = weights.get(value);
  if (weight !== undefined) return weight;
  weight = 1;
  for (const item of isList(value) ? value : Object.values(value)) weight += weightOf(item);
  if (weight >= MIN_CACHED_WEIGHT) weights.set(value, weight);
  return weight;
}

export function withinSize(value: Value, place: Place): Value {
  if (weightOf(value) <= LIMITS.valueWeight) return value;
  const message = `this value is too large: the limit is ${formatLimit(LIMITS.valueWeight)} items`;
  throw new LimitError(message, place, 'Look for a list or text that is repeated inside itself.');
}

const depths = new WeakMap<object, number>();

/** Returns how deeply a value is nested, or Infinity if that is more than `room`. Shared parts are cached. */
function depthOf(value: Value, room: number): number {
  if (value instanceof Secret) return depthOf(value.reveal(), room);
  if (!isList(value) && !isMap(value)) return 0;
  let depth = depths.get(value);
  if (depth !== undefined) return depth;
  if (room === 0) return Number.POSITIVE_INFINITY;
  depth = 1;
  for (const item of isList(value) ? value : Object.values(value)) depth = Math.max(depth, 1 + depthOf(item, room - 1));
  depths.set(value, depth);
  return depth;
}

export function tooDeepValue(place: Place): LimitError {
  const message = `this value is nested more than ${LIMITS.valueNesting} deep`;
  return new LimitError(message, place, 'Look for values or aliases that wrap one another.');
}

export function withinNesting(value: Value, place: Place): Value {
  if (depthOf(value, LIMITS.valueNesting) > LIMITS.valueNesting) throw tooDeepValue(place);
  return value;
}
