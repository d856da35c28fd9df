import { firstName, isWithin } from '../../model/address.ts';
import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { isReference, referencesIn } from '../../model/reference.ts';
import type { ExpandTools, Planned } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { Interrupted, UserError } from '../../util/errors.ts';
import type { JsonObject } from '../../util/json.ts';
import type { Catalog } from '../providers/catalog.ts';
import type { DeferredReads } from './deferred-reads.ts';
import type { Desired } from './desired.ts';
import { ruleFor } from './diff.ts';
import { type ResourceValues, referenceFor, type Spec } from './resource-values.ts';

export interface ExpandContext {
  readonly catalog: Catalog;
  readonly diagnostics: Diagnostics;
  /** Absent in `validate`, which does no I/O. */
  readonly outside?: { readonly deferredReads: DeferredReads; readonly signal: AbortSignal };
  valuesAt(address: string): ResourceValues | undefined;
  /** The record whose derived fields, such as an image's digest, are to be kept. */
  pinned(desired: Desired): StoredObject | undefined;
  /** A kept object then keeps all its derived fields, since the files that they came from may have changed or gone. */
  readonly isUndo?: boolean;
}

export function asPlanned(spec: Spec): Planned<JsonObject> {
  return spec as Planned<JsonObject>;
}

/**
 * An owned part inherits its owner's lifecycle. It takes the `ignore_changes` entries that cover it or point into it.
 */
function partOf(owner: Desired, key: string, catalog: Catalog, kind: string, spec: Spec): Desired {
  const field = firstName(key);
  const ignored = owner.lifecycle.ignore_changes.flatMap((path) => {
    if (isWithin(key, path)) return Object.keys(catalog.kind(kind).meta.rules);
    return isWithin(path, key) ? [path.slice(key.length + 1)] : [];
  });
  return {
    ...owner,
    address: `${owner.address}.${key}`,
    owner: owner.address,
    kind: catalog.kind(kind),
    spec,
    sensitive: owner.sensitive.includes(field) ? Object.keys(spec) : [],
    publicPaths: undefined,
    lifecycle: { ...owner.lifecycle, ignore_changes: ignored, create_before_destroy: false },
    triggers: undefined,
    stopped: undefined,
    placeOf: () => owner.placeOf([field]),
  };
}

/** Adds the fields that need I/O. A failure is reported at the field that they are derived from. */
function derive(desired: Desired, spec: Spec, context: ExpandContext): Spec {
  const { outside } = context;
  const pinned = outside && desired.kind.plan?.derive ? context.pinned(desired) : undefined;
  if (pinned?.kept && context.isUndo) {
    const derived = Object.entries(pinned.spec).filter(([field]) => ruleFor(desired.kind, field)?.from);
    return { ...spec, ...Object.fromEntries(derived) };
  }
  const work = outside && desired.kind.plan?.derive?.(asPlanned(spec), pinned?.spec);
  if (!outside || !work) return spec;
  // A deposed or kept record has pins of its own.
  const key = `derive ${desired.address} ${pinned?.deposed || pinned?.kept ? pinned.key : ''}`;
  try {
    return { ...spec, ...outside.deferredReads.get(key, () => work(outside.signal)) };
  } catch (error) {
    if (!(error instanceof UserError) || error instanceof Interrupted) throw error;
    const field = Object.values(desired.kind.meta.rules).flatMap(
      (rule) => (typeof rule === 'object' && rule.from) || [],
    )[0];
    throw new ManifestError(error.message, desired.placeOf(field ? [field] : []), error.remedy);
  }
}

/**
 * Runs the kind's `expand` and `derive`. `decidePart` is called with each owned part, and returns the part's values.
 */
export function expand(
  desired: Desired,
  context: ExpandContext,
  decidePart: (part: Desired) => ResourceValues,
): Desired {
  // Kept here because the planner records the parts only after their owner has been decided.
  const parts = new Map<string, ResourceValues>();
  const valuesAt = (address: string) => parts.get(address) ?? context.valuesAt(address);
  const sensitive = [...desired.sensitive];
  const tools: ExpandTools = {
    own: (key, kind, spec) => {
      const part = expand(partOf(desired, key, context.catalog, kind, spec), { ...context, valuesAt }, decidePart);
      const values = decidePart(part);
      parts.set(part.address, values);
      return referenceFor(values) as ReturnType<ExpandTools['own']>;
    },
    named: (kind, name) => desired.referenceNamed(kind, name) as ReturnType<ExpandTools['named']>,
    target: (reference) => (isReference(reference) && reference.address ? valuesAt(reference.address) : undefined),
    markSecret: (attribute) => void sensitive.push(attribute),
    refuse: ({ path, message, remedy, inKey }) =>
      context.diagnostics.error(message, desired.placeOf(path, inKey), remedy, desired.address),
    warn: ({ path, message, remedy, inKey }) =>
      context.diagnostics.add({
        severity: 'warning',
        message,
        place: desired.placeOf(path, inKey),
        remedy,
        address: desired.address,
      }),
  };
  const spec = derive(desired, desired.kind.plan?.expand?.(asPlanned(desired.spec), tools) ?? desired.spec, context);
  const dependencies = new Map(desired.dependencies);
  for (const { address } of referencesIn(spec)) {
    if (address && !dependencies.has(address) && !desired.backReferences?.includes(address))
      dependencies.set(address, isWithin(address, desired.address) ? 'owned part' : 'reference');
  }
  return { ...desired, spec, sensitive, dependencies };
}
