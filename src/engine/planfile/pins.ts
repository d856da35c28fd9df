/** Holds a plan that was made again to the one that was reviewed. */
import { createHash } from 'node:crypto';
import * as z from 'zod';
import { Diagnostics } from '../../model/diagnostic.ts';
import { Unknown } from '../../model/value.ts';
import { equal, groupBy, isRecord, mapValues } from '../../util/json.ts';
import { ruleFor } from '../desired/diff.ts';
import type { Operation } from '../plan/order/operations.ts';
import type { Plan } from '../plan/plan.ts';
import { hostOf } from '../providers/providers.ts';
import { observationOf } from '../records/refresh.ts';

const digests = z.record(z.string(), z.string());

/** Digests go field by field, so that a refusal can name its cause, and a later vmctl can add fields. */
const pinSchema = z.object({
  /** Each operation at the address, with its impact and the object that it works on. */
  work: z.array(z.string()),
  /** The object as the host showed it. */
  seen: digests,
  /** What it is to become, with the digests of its images and files. */
  wanted: digests,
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

function describe(operation: Operation): string {
  if (operation.type === 'remove') {
    const { action, object } = operation.removal ?? {};
    return `${action} ${object?.id ?? object?.token}`;
  }
  const { action, impact, prior, desired } = operation.decision;
  return `${operation.type === 'detach' ? 'detach' : action} ${prior?.id ?? 'new'} ${impact} ${hostOf(desired.connection)}`;
}

function pinOf(operations: readonly Operation[], { reconciled }: Plan, root: string): Pin {
  const decision = operations.find((operation) => operation.type === 'put')?.decision;
  const removed = operations.find((operation) => operation.type === 'remove')?.removal?.object;
  const seen = decision?.seen ?? observationOf(reconciled.presenceByKey.get(removed?.key ?? ''));
  const digestEach = (fields: object, keep: (field: string) => unknown = () => true) =>
    mapValues(
      Object.fromEntries(Object.entries(fields).filter(([field, value]) => value !== undefined && keep(field))),
      (value) => digestOf(value, root),
    );
  return {
    work: operations.map(describe).sort(),
    seen: digestEach(seen?.values ?? {}),
    wanted: decision ? digestEach(decision.desired.spec, (field) => ruleFor(decision.desired.kind, field)) : {},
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
  const [moved, inputs] = [differing(reviewed.seen, now.seen), differing(reviewed.wanted, now.wanted)];
  if (moved.length > 0)
    return Object.keys(now.seen).length === 0 ? 'it has gone from the host' : `${named(moved)} changed on the host`;
  if (inputs.length > 0) return `${named(inputs)} is not what was reviewed`;
  return equal(reviewed.work, now.work) ? undefined : 'it would take other work, or on another host, than was reviewed';
}

/** Gives the reviewed part of `plan`, or throws. What has drifted elsewhere since is left for the next plan. */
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

  const warnings = [...now.keys()].map((address) => ({
    severity: 'warning' as const,
    address,
    message: 'it needs a change that the saved plan does not have, and is left as it is',
  }));
  for (const address of now.keys()) {
    const { imported, prior } = plan.decisions.get(address) ?? {};
    if (imported && prior) plan.reconciled.records.remove(prior.key);
  }
  // Order is kept through what is left out.
  const operations = plan.operations.filter(({ address }) => !now.has(address));
  for (const { waitsFor } of now.size > 0 ? operations : []) {
    for (const awaited of waitsFor)
      if (now.has(awaited.address)) for (const next of awaited.waitsFor) waitsFor.add(next);
  }
  return {
    ...plan,
    operations,
    changes: plan.changes.filter(({ address }) => !now.has(address)),
    diagnostics: [...plan.diagnostics, ...warnings],
  };
}
