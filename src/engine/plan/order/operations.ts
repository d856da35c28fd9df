import type { Diagnostics } from '../../../model/diagnostic.ts';
import { type Reference, referencesIn } from '../../../model/reference.ts';
import { findCycle, reachable } from '../../../util/graph.ts';
import { append } from '../../../util/json.ts';
import { ClaimIndex } from '../../desired/claims.ts';
import { formerSpecs } from '../../desired/compare.ts';
import type { Catalog } from '../../providers/catalog.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import type { Decision } from '../decide.ts';
import { type Removal, storedEdges } from '../removals.ts';

interface Node {
  readonly address: string;
  readonly waitsFor: Set<Operation>;
}

/** Creates, updates or finishes an object. For one that is kept, it only brings the record up to date. */
export interface Put extends Node {
  readonly type: 'put';
  readonly decision: Decision;
}

/** Without a removal it does nothing, and carries order through an object that stays. */
export interface Remove extends Node {
  readonly type: 'remove';
  readonly removal?: Removal;
}

export interface Detach extends Node {
  readonly type: 'detach';
  readonly decision: Decision;
  readonly targets: readonly Reference[];
}

export type Operation = Put | Remove | Detach;

export interface OperationInputs {
  readonly decisions: ReadonlyMap<string, Decision>;
  readonly removals: ReadonlyMap<string, Removal>;
  readonly records: RecordIndex;
  readonly catalog: Catalog;
  readonly diagnostics: Diagnostics;
}

/** The replacements that must be made before the old object goes: those that ask for it, and all below them. */
function mustCreateFirst({ decisions, records }: OperationInputs): Set<string> {
  // An object that never worked, or is half gone, is not worth standing by.
  const isServing = ({ action, prior }: Decision) => action === 'replace' && !!prior?.everReady && !prior.deleting;
  const asking = [...decisions.values()].filter(
    (decision) => isServing(decision) && decision.desired.lifecycle.create_before_destroy,
  );
  const below = reachable(
    asking.map(({ desired }) => desired.address),
    (address) => [
      ...(decisions.get(address)?.desired.dependencies.keys() ?? []),
      ...records.at(address).flatMap(({ edges }) => edges.map((edge) => edge.address)),
    ],
  );
  return new Set(
    [...decisions.values()]
      .filter((decision) => below.has(decision.desired.address) && isServing(decision))
      .map(({ desired }) => desired.address),
  );
}

function describeOperation({ type, address }: Operation): string {
  return `${{ put: 'apply', remove: 'delete', detach: 'detach' }[type]} ${address}`;
}

/**
 * Pure. Orders all the work, with one node for each operation. Deletes fall into two sets. Early ones are those
 * that some create or update must wait for; they wait only for detaches and each other. Late ones hold nothing up,
 * so they can wait for everything that used them. That split is what keeps the graph free of cycles.
 */
export function orderOperations(inputs: OperationInputs): Operation[] {
  const { decisions, removals, records, catalog, diagnostics } = inputs;
  const edges = storedEdges(records);
  const dependents = new Map<string, string[]>();
  for (const [key, targets] of edges) for (const target of targets) append(dependents, target, key);

  const puts = new Map<string, Put>();
  for (const [address, decision] of decisions)
    puts.set(address, { type: 'put', address, decision, waitsFor: new Set() });
  const removes = new Map<string, Remove>();
  for (const key of edges.keys()) {
    removes.set(key, {
      type: 'remove',
      address: records.get(key)?.address ?? '',
      removal: removals.get(key),
      waitsFor: new Set(),
    });
  }
  const wait = (operation: Operation | undefined, other: Operation | undefined) =>
    other && operation?.waitsFor.add(other);
  const dependentsOf = (key: string) => dependents.get(key) ?? [];

  for (const put of puts.values())
    for (const address of put.decision.desired.dependencies.keys()) wait(put, puts.get(address));
  // An instance that is replaced in its turn must not be taken down early by something that it merely came after.
  const isRolled = (key: string) => {
    const object = records.get(key);
    const decision = decisions.get(object?.owner ?? object?.address ?? '');
    return decision?.action === 'replace' && decision.desired.lifecycle.rolling !== undefined;
  };
  const holds = (dependent: string, key: string) => {
    const [holder, held] = [records.get(dependent), records.get(key)];
    return referencesIn(holder && formerSpecs(holder)).some(
      ({ address, incarnation, $to }) => incarnation === key || address === held?.address || $to === held?.id,
    );
  };
  for (const [key, remove] of removes) {
    const staysInPlace = !remove.removal || decisions.has(remove.address);
    for (const dependent of dependentsOf(key)) {
      const apart = staysInPlace && isRolled(dependent) && !(remove.removal && holds(dependent, key));
      if (!apart) wait(remove, removes.get(dependent));
    }
  }

  const createFirst = mustCreateFirst(inputs);
  const lingering = reachable(
    [...removals.values()]
      .filter(({ object }) => createFirst.has(object.address) || object.lifecycle.createFirst)
      .map(({ object }) => object.key),
    (key) => edges.get(key) ?? [],
  );
  const leaving = new ClaimIndex<string>();
  for (const { object, action } of removals.values()) {
    if (action === 'delete') leaving.add({ ...object, kind: catalog.kind(object.kind) }, object.key);
  }

  const preferringFirst: Put[] = [];
  for (const put of puts.values()) {
    const { desired, action, prior } = put.decision;
    if (action === 'keep') continue;
    for (const { holder, claim } of leaving.clashes(desired)) {
      if (holder !== prior?.key || !createFirst.has(put.address)) wait(put, removes.get(holder));
      else {
        const cause = desired.lifecycle.create_before_destroy ? '' : ', which spreads here from a dependent,';
        const message = `create_before_destroy${cause} needs a new ${claim.what}: the old object still holds this one`;
        diagnostics.error(
          message,
          desired.placeOf([claim.field]),
          'Change it too, or drop create_before_destroy.',
          put.address,
        );
      }
    }
    if (!prior) continue;
    if (action !== 'replace') {
      for (const key of dependentsOf(prior.key)) if (!lingering.has(key) && !isRolled(key)) wait(put, removes.get(key));
    } else if (createFirst.has(put.address)) continue;
    else if (desired.kind.meta.preferCreateFirst && prior.everReady && !prior.deleting) preferringFirst.push(put);
    else wait(put, removes.get(prior.key));
  }

  const early = reachable<Operation>(puts.values(), ({ waitsFor }) => waitsFor);
  const isEarly = (key: string | undefined) => early.has(removes.get(key ?? '') as Operation);
  for (const put of preferringFirst) {
    const key = put.decision.prior?.key ?? '';
    if (isEarly(key)) wait(put, removes.get(key));
  }

  const detaches: Detach[] = [];
  for (const put of puts.values()) {
    const { desired, action, prior } = put.decision;
    if (!prior || !desired.kind.write.detach || (action !== 'update' && action !== 'resume')) continue;
    const targets = referencesIn(formerSpecs(prior)).filter(
      ({ incarnation = '' }) => removals.get(incarnation)?.action === 'delete' && isEarly(incarnation),
    );
    if (targets.length === 0) continue;
    const detach: Detach = {
      type: 'detach',
      address: put.address,
      decision: put.decision,
      targets,
      waitsFor: new Set(),
    };
    detaches.push(detach);
    wait(put, detach);
    for (const { incarnation = '' } of targets) wait(removes.get(incarnation), detach);
  }

  for (const [key, remove] of removes) {
    if (!remove.removal || (early.has(remove) && !createFirst.has(remove.address))) continue;
    if (!early.has(remove) || decisions.get(remove.address)?.prior?.key === key) wait(remove, puts.get(remove.address));
    if (!early.has(remove))
      for (const dependent of dependentsOf(key)) wait(remove, puts.get(records.get(dependent)?.address ?? ''));
  }

  // A new base image that needs nothing else is made before anything that uses the old one is torn down.
  const isIdle = (operation: Operation) => operation.type === 'put' && operation.decision.action === 'keep';
  for (const put of preferringFirst) {
    if (![...reachable(put.waitsFor, ({ waitsFor }) => waitsFor)].every(isIdle)) continue;
    for (const key of reachable(dependentsOf(put.decision.prior?.key ?? ''), dependentsOf)) wait(removes.get(key), put);
  }

  const operations = [...detaches, ...removes.values(), ...puts.values()];
  const cycle = findCycle<Operation>(operations, ({ waitsFor }) => waitsFor);
  if (cycle) {
    const message = `these steps wait for one another: ${cycle.map(describeOperation).join(' → ')}`;
    const place = cycle.flatMap(({ address }) => decisions.get(address) ?? [])[0]?.desired.placeOf([]);
    diagnostics.error(
      message,
      place,
      'Remove a depends_on or a create_before_destroy, or make the change in two applies.',
    );
  }
  return operations;
}
