/**
 * Applying a saved plan makes the plan again. Pins are the digests that show whether it is still the one that was
 * reviewed.
 */

import { createHash } from 'node:crypto';
import * as z from 'zod';
import { Diagnostics } from '../../model/diagnostic.ts';
import { Unknown } from '../../model/value.ts';
import { equal, groupBy, isRecord, mapValues } from '../../util/json.ts';
import { ruleFor } from '../desired/diff.ts';
import { addedByOthers } from '../plan/extras.ts';
import { impactOfMove } from '../plan/moves/assess.ts';
import { type Operation, removalsIn } from '../plan/order/operations.ts';
import type { Plan } from '../plan/plan.ts';
import { undoRevival } from '../plan/revival.ts';
import { hostOf } from '../providers/providers.ts';
import { observationOf } from '../records/refresh.ts';

const digests = z.record(z.string(), z.string());

/** There is one digest for each field, so that a refusal can name the field, and a later vmctl can add fields. */
const pinSchema = z.object({
  /** Each operation at the address, with its impact and the object that it works on. */
  work: z.array(z.string()),
  /** The object as the host showed it. */
  seen: digests,
  /** The desired spec, which includes the digests of its images and files. */
  wanted: digests,
  /** What goes with the objects that are deleted. */
  extras: z.array(z.string()).optional(),
  /** How many of them are blank, so that their deletes were shown as harmless. */
  blank: z.number().optional(),
});

/** As a list, since an address may be any text. */
export const pinsSchema = z.array(pinSchema.extend({ address: z.string() }));

type Pin = z.output<typeof pinSchema>;
export type Pins = z.output<typeof pinsSchema>;

function digestOf(value: unknown, root: string): string {
  const text = JSON.stringify(value, (_, item: unknown) => {
    if (item instanceof Unknown) return { unknown: true };
    if (typeof item === 'string' && item.startsWith(`${root}/`)) return `.${item.slice(root.length)}`;
    return isRecord(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item;
  });
  return createHash('sha256').update(text).digest('base64url').slice(0, 32);
}

function changesSomething(operation: Operation): boolean {
  if (operation.type === 'remove') return operation.removal !== undefined;
  return operation.decision.action !== 'keep' || operation.decision.imported === true;
}

function describeOperation(operation: Operation): string {
  if (operation.type === 'remove') {
    const { action, record, keep } = operation.removal ?? {};
    return `${keep ? 'keep' : action} ${record?.id ?? record?.token}`;
  }
  if (operation.type === 'move') return `move ${impactOfMove(operation)}`;
  const { impact, prior, desired, restore } = operation.decision;
  const action = restore ? `restore ${restore.prior?.key}` : operation.decision.action;
  return `${operation.type === 'detach' ? 'detach' : action} ${prior?.id ?? 'new'} ${impact} ${hostOf(desired.connection)}`;
}

function pinOf(operations: readonly Operation[], { reconciled, extras, blank }: Plan, root: string): Pin {
  const decision = operations.find((operation) => operation.type === 'put')?.decision;
  const removed = operations.find((operation) => operation.type === 'remove')?.removal?.record;
  const seen = decision?.seen ?? observationOf(reconciled.presenceByKey.get(removed?.key ?? ''));
  const digestEach = (fields: object, keep: (field: string) => unknown = () => true) =>
    mapValues(
      Object.fromEntries(Object.entries(fields).filter(([field, value]) => value !== undefined && keep(field))),
      (value) => digestOf(value, root),
    );
  return {
    work: operations.map(describeOperation).sort(),
    seen: digestEach(seen?.values ?? {}),
    wanted: decision ? digestEach(decision.desired.spec, (field) => ruleFor(decision.desired.kind, field)) : {},
    extras: operations.flatMap((operation) =>
      operation.type === 'remove' ? addedByOthers(extras.get(operation.removal?.record.key ?? '') ?? []) : [],
    ),
    blank: removalsIn(operations).filter(({ record }) => blank.has(record.key)).length || undefined,
  };
}

/** `root` is the project's folder, which differs between checkouts. */
export function pinsOf(plan: Plan, root: string): Pins {
  const byAddress = groupBy(plan.operations.filter(changesSomething), ({ address }) => address);
  return [...byAddress].map(([address, operations]) => ({ address, ...pinOf(operations, plan, root) }));
}

function differing(reviewed: Readonly<Record<string, string>>, now: Readonly<Record<string, string>>): string[] {
  return Object.keys(reviewed).filter((field) => reviewed[field] !== now[field]);
}

function whyStale(reviewed: Pin & { address: string }, now: Pin | undefined, plan: Plan): string | undefined {
  if (!now) return 'it no longer needs this change';
  const kind = plan.decisions.get(reviewed.address)?.desired.kind;
  const named = (fields: string[]) =>
    fields.map((field) => (kind && ruleFor(kind, field)?.from?.[0]) ?? field).join(', ');
  const [changedOnHost, changedInputs] = [differing(reviewed.seen, now.seen), differing(reviewed.wanted, now.wanted)];
  if (changedOnHost.length > 0)
    return Object.keys(now.seen).length === 0
      ? 'it has gone from the host'
      : `${named(changedOnHost)} changed on the host`;
  if (changedInputs.length > 0) return `${named(changedInputs)} is not what was reviewed`;
  const gained = now.extras?.filter((what) => !reviewed.extras?.includes(what)) ?? [];
  if (gained.length > 0) return `${gained.join(', ')} would go with it, which was not reviewed`;
  if ((now.blank ?? 0) < (reviewed.blank ?? 0)) return 'it was blank, and may now hold data';
  return equal(reviewed.work, now.work) ? undefined : 'it would take other work, or on another host, than was reviewed';
}

/** Drops the changes at `addresses` from the plan, with a warning for each. */
function withoutUnreviewed(plan: Plan, addresses: ReadonlySet<string>): Plan {
  const warnings = [...addresses].map((address) => ({
    severity: 'warning' as const,
    address,
    message: 'it needs a change that the saved plan does not have, and is left as it is',
  }));
  for (const address of addresses) {
    const decision = plan.decisions.get(address);
    if (decision?.imported && decision.prior) plan.reconciled.records.remove(decision.prior.key);
    if (decision) undoRevival(decision, plan.reconciled.records);
  }
  // An operation that waited for a dropped one now waits for what that one waited for.
  const operations = plan.operations.filter(({ address }) => !addresses.has(address));
  for (const { waitsFor } of addresses.size > 0 ? operations : []) {
    for (const awaited of waitsFor)
      if (addresses.has(awaited.address)) for (const next of awaited.waitsFor) waitsFor.add(next);
  }
  return {
    ...plan,
    operations,
    changes: plan.changes.filter(({ address }) => !addresses.has(address)),
    diagnostics: [...plan.diagnostics, ...warnings],
  };
}

/**
 * Returns the part of `plan` that was reviewed, or throws if that part has changed. Other changes are left for the next
 * plan.
 */
export function holdToPins(plan: Plan, reviewed: Pins, root: string): Plan {
  const now = new Map(pinsOf(plan, root).map((pin) => [pin.address, pin]));
  const diagnostics = new Diagnostics();
  for (const diagnostic of plan.diagnostics) if (diagnostic.severity === 'error') diagnostics.add(diagnostic);
  diagnostics.throwIfFailed();
  for (const pin of reviewed) {
    const why = whyStale(pin, now.get(pin.address), plan);
    const remedy = 'Nothing was changed. Make a new plan, and review that.';
    if (why) diagnostics.error(`the saved plan is stale: ${why}`, undefined, remedy, pin.address);
    now.delete(pin.address);
  }
  diagnostics.throwIfFailed();
  return withoutUnreviewed(plan, new Set(now.keys()));
}
