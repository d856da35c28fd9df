import type { Diagnostics, Problem } from '../../model/diagnostic.ts';
import { referencesIn } from '../../model/reference.ts';
import type { Client, Extra, HostContext, Observation } from '../../sdk/index.ts';
import type { Connection, StoredObject } from '../../state/records.ts';
import { Interrupted } from '../../util/errors.ts';
import { cached } from '../../util/json.ts';
import { Semaphore } from '../../util/semaphore.ts';
import type { ClaimIndex } from '../desired/claims.ts';
import { formerSpecs, keepsData } from '../desired/compare.ts';
import type { Desired } from '../desired/desired.ts';
import { asPlanned } from '../desired/expand.ts';
import type { Catalog } from '../providers/catalog.ts';
import { type Hosts, track } from '../providers/hosts.ts';
import { hostOf, sameHost } from '../providers/providers.ts';
import { describeTakeover } from '../records/ownership.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import { observationOf, READS_IN_FLIGHT } from '../records/refresh.ts';
import { awaitsOwner } from '../records/transitions.ts';
import type { Decision } from './decide.ts';
import { type ExtrasByKey, extrasOf } from './extras.ts';
import { assessMove, checkRoomForMoves } from './moves/assess.ts';
import { isInside } from './moves/sources.ts';
import { freedClaims } from './order/claims.ts';
import type { Operation } from './order/operations.ts';
import { forgottenKeys, removalsIn } from './order/operations.ts';
import type { Removal } from './removals.ts';
import { remedyWithTrash } from './trash/room.ts';

export interface PreflightContext {
  readonly catalog: Catalog;
  readonly hosts: Hosts;
  readonly reconciled: Reconciled;
  readonly lineage: string;
  readonly diagnostics: Diagnostics;
}

class Preflight {
  readonly extras = new Map<string, Extra[]>();
  readonly blank = new Set<string>();
  private readonly forgotten: ReadonlySet<string>;
  private readonly changing = new Set<string>();
  private readonly decisionsById = new Map<string | undefined, Decision>();
  private readonly specs = new Map<string, Desired['spec']>();
  private readonly freed: ClaimIndex<Operation>;
  private readonly deletedIdsByHost = new Map<string, Set<string>>();
  private readonly keptIdsByHost = new Map<string, Set<string>>();

  constructor(
    operations: readonly Operation[],
    private readonly context: PreflightContext,
  ) {
    this.forgotten = forgottenKeys(operations);
    this.freed = freedClaims(operations, context.catalog);
    for (const operation of operations) {
      if (operation.type !== 'put') continue;
      this.specs.set(operation.address, operation.decision.desired.spec);
      this.decisionsById.set(operation.decision.prior?.id, operation.decision);
      if (operation.decision.action !== 'keep') this.changing.add(operation.address);
    }
    for (const { record, action } of removalsIn(operations))
      if (action === 'delete' && record.id) this.deletedIds(record.connection).add(record.id);
    const restored = new Set(operations.map((one) => one.type === 'put' && one.decision.restore?.prior?.key));
    for (const { key, id = '', connection, kept } of context.reconciled.records.kept()) {
      if (restored.has(key)) continue;
      // What has expired is deleted before the plan's own operations.
      if (kept.until > Date.now() && !this.deletedIds(connection).has(id)) this.keptIds(connection).add(id);
      this.deletedIds(connection).add(id);
    }
    for (const { record, keep } of removalsIn(operations))
      if (keep && record.id) this.keptIds(record.connection).add(record.id);
  }

  async check(operation: Operation): Promise<void> {
    if (operation.type === 'put') await this.checkPut(operation.decision);
    if (operation.type === 'move') await assessMove(operation, { ...this.context, specs: this.specs });
    if (operation.type === 'remove' && operation.removal?.action === 'delete')
      await this.checkDelete(operation.removal);
  }

  private deletedIds(connection: Connection): Set<string> {
    return cached(this.deletedIdsByHost, hostOf(connection), () => new Set<string>());
  }

  private keptIds(connection: Connection): Set<string> {
    return cached(this.keptIdsByHost, hostOf(connection), () => new Set<string>());
  }

  private tracksOn(connection: Connection) {
    return (kind: string, id: string) =>
      this.context.reconciled.records.onHost(connection, kind, id).some(({ key }) => !this.forgotten.has(key));
  }

  private readonly keepsField = (id: string, field: string): boolean =>
    this.decisionsById.get(id)?.changes.every(({ path }) => path[0] !== field) ?? false;

  private followsChange({ dependencies, spec }: Desired, field: string | number): boolean {
    const mayProvide = (other: string, why: string) =>
      why === 'depends_on' ||
      (why === `reference in ${field}` && !referencesIn(spec[field]).some(({ address }) => address === other));
    return [...dependencies].some(([other, why]) => this.changing.has(other) && mayProvide(other, why));
  }

  private async checkPut(decision: Decision): Promise<void> {
    const { desired, impact, restore } = decision;
    if (decision.action === 'keep') return;
    const { changes } = restore ?? decision;
    const action = restore ? 'update' : decision.moves ? 'create' : decision.action;
    const prior = restore ? this.context.reconciled.records.get(restore.prior?.key ?? '') : decision.prior;
    const { address, kind, connection, spec } = desired;
    const host = await this.context.hosts.context(connection, true);
    const isNew = action === 'create' || action === 'replace';
    const changed = (...fields: (string | number)[]) =>
      isNew || changes.some(({ path }) => fields.includes(path[0] ?? ''));
    if (action === 'create' && this.refuseIfTakenOver(desired)) return;
    const isRefused = action === 'create' && (await this.refuseIfNewerExists(host, desired));
    // Its name is one within its parent, whose earlier copy may still have it.
    const comesAlong = decision.moves && isInside(decision);
    if ((restore || changed('name')) && !isRefused && !comesAlong) await this.checkNameIsFree(host, desired);
    const ifComparable = (record: StoredObject | undefined) =>
      record?.kind === kind.meta.name && sameHost(record.connection, connection)
        ? { ...track(record, this.context.lineage), keepsData: keepsData(desired, record) }
        : undefined;
    await kind.read.check?.({
      ...host,
      ...this.reporters(address, connection, desired),
      action: action === 'resume' ? 'update' : action,
      spec: asPlanned(spec),
      object: decision.moves ? undefined : ifComparable(prior),
      arrives: decision.moves,
      keepsData: desired.lifecycle.keep_data,
      vanished: action === 'create' ? ifComparable(this.context.reconciled.vanished.get(address)) : undefined,
      impact,
      tracks: this.tracksOn(connection),
      keepsField: this.keepsField,
      leaving: this.deletedIds(connection),
      inTrash: this.keptIds(connection),
      isFreed: (claim) => !!claim && this.freed.holdersOf(connection, claim).length > 0,
      followsChange: (field) => this.followsChange(desired, field),
      changed,
    });
  }

  private async checkDelete({ record, keep }: Removal): Promise<void> {
    if (keep && record.kept && !keep.vacate) return;
    const { catalog, hosts, lineage, reconciled } = this.context;
    const kind = catalog.kind(record.kind);
    const host = await hosts.context(record.connection, true);
    const seen = observationOf(reconciled.presenceByKey.get(record.key));
    const extras = seen ? await extrasOf(host, kind, record, seen, lineage) : [];
    const lost = extras.filter(({ stays }) => !stays);
    if (lost.length > 0) this.extras.set(record.key, lost);
    else if (seen && !keep && awaitsOwner(record) && (await kind.read.isBlank?.(host, track(record, lineage))))
      this.blank.add(record.key);
    await kind.read.check?.({
      ...host,
      ...this.reporters(record.address, record.connection),
      action: 'delete',
      keeps: keep !== undefined,
      vacates: keep?.vacate,
      spec: asPlanned(record.spec),
      object: track(record, lineage),
      impact: kind.meta.removal,
      tracks: this.tracksOn(record.connection),
      keepsField: this.keepsField,
      leaving: this.deletedIds(record.connection),
      inTrash: this.keptIds(record.connection),
      isFreed: () => false,
      followsChange: () => false,
      changed: () => false,
    });
  }

  /** Reports each object with the same name that this state does not track, or is about to forget. */
  private async checkNameIsFree(host: HostContext<Client>, desired: Desired): Promise<void> {
    const { reconciled, lineage, diagnostics } = this.context;
    const { records } = reconciled;
    const { kind, spec, connection, address } = desired;
    if (typeof spec.name !== 'string') return;
    for (const { id, values, mark } of (await kind.read.search?.(host, spec.name, asPlanned(spec))) ?? []) {
      const itsRecords = records.onHost(connection, kind.meta.name, id);
      if (values.name !== spec.name || itsRecords.some(({ key }) => !this.forgotten.has(key))) continue;
      const isFromAnotherState = mark && mark.state !== lineage;
      const origin = isFromAnotherState ? 'another vmctl state made it' : 'this state does not track it';
      const whose = itsRecords.length > 0 ? 'lifecycle.retain keeps it' : origin;
      diagnostics.add({
        severity: kind.meta.namesRepeat ? 'warning' : 'error',
        message: `a ${kind.meta.name} named "${spec.name}" already exists (${id}), and ${whose}`,
        remedy: isFromAnotherState
          ? 'It is left untouched. Choose another name. If that state is lost, run "vmctl state recover".'
          : `It is left untouched. Choose another name, refer to it by name, or take it over with "import: ${id}".`,
        place: desired.placeOf(['name']),
        address,
      });
    }
  }

  /** Refuses to make a blank object in the place of one that another state has taken over. Returns whether it did. */
  private refuseIfTakenOver({ address, spec, connection, placeOf }: Desired): boolean {
    const found = this.context.reconciled.takenOver.find(({ record }) => record.address === address);
    if (!found || found.record.spec.name !== spec.name || !sameHost(found.record.connection, connection)) return false;
    const remedy = found.record.owner
      ? 'Remove it from this manifest, or forget its machine with "vmctl state rm" and import that again.'
      : `Remove it from this manifest, or take it back with "vmctl import ${address} ${found.record.id}".`;
    if (found.marked === address)
      this.context.diagnostics.error(describeTakeover(found.mark), placeOf([]), remedy, address);
    return true;
  }

  /**
   * After `state restore`, a machine may use a disk that this state made but no longer knows. Where names repeat, nothing
   * else would stop a blank one from taking its place. Returns whether it refused.
   */
  private async refuseIfNewerExists(host: HostContext<Client>, desired: Desired): Promise<boolean> {
    const { reconciled, lineage, diagnostics } = this.context;
    const { records } = reconciled;
    const { kind, spec, connection, address, owner } = desired;
    if (owner || !kind.meta.namesRepeat || kind.meta.removal !== 'data-loss') return false;
    const name = typeof spec.name === 'string' ? spec.name : undefined;
    const isNewer = ({ id, mark }: Observation) => {
      if (mark?.state !== lineage || mark.address !== address) return false;
      const refersToIt = (value: unknown) => referencesIn(value).some(({ $to }) => $to === id);
      return (
        records.onHost(connection, kind.meta.name, id).length === 0 &&
        records.all().some((record) => refersToIt(record.seen) && !refersToIt(formerSpecs(record)))
      );
    };
    const newer = (await kind.read.search?.(host, name, asPlanned(spec)))?.find(isNewer);
    if (!newer) return false;
    const message = `it already exists (${newer.id}) and is in use, but this state is older and does not track it`;
    diagnostics.error(
      message,
      desired.placeOf([]),
      `To keep its data, take it over with "import: ${newer.id}".`,
      address,
    );
    return true;
  }

  private reporters(address: string, connection: Connection, desired?: Desired) {
    const { diagnostics, reconciled } = this.context;
    const report = (severity: 'error' | 'warning') => (problem: Problem) => {
      const remedy = remedyWithTrash(problem, connection, reconciled.records);
      diagnostics.add({ severity, address, message: problem.message, remedy, place: desired?.placeOf(problem.path) });
    };
    return { refuse: report('error'), warn: report('warning') };
  }
}

/** Asks the hosts whether the operations can be done. `unchecked` has those that got no answer, each with its error. */
export async function preflight(
  operations: readonly Operation[],
  context: PreflightContext,
): Promise<{ unchecked: Map<Operation, unknown>; extras: ExtrasByKey; blank: ReadonlySet<string> }> {
  const checks = new Preflight(operations, context);
  const unchecked = new Map<Operation, unknown>();
  const reads = new Semaphore(READS_IN_FLIGHT);
  const check = async (operation: Operation) => {
    try {
      await checks.check(operation);
    } catch (error) {
      if (error instanceof Interrupted) throw error;
      unchecked.set(operation, error);
    }
  };
  await Promise.all(operations.map((operation) => reads.run(() => check(operation))));
  checkRoomForMoves(operations, context.reconciled.records, context.diagnostics);
  return { unchecked, extras: checks.extras, blank: checks.blank };
}
