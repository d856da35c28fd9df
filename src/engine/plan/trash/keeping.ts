/** Decides which of a plan's deletes become moves to the trash. */
import type { Diagnostics } from '../../../model/diagnostic.ts';
import { referencesIn } from '../../../model/reference.ts';
import type { Assessment, Need } from '../../../sdk/index.ts';
import type { StoredObject } from '../../../state/records.ts';
import { Interrupted } from '../../../util/errors.ts';
import { reachable } from '../../../util/graph.ts';
import { append } from '../../../util/json.ts';
import { Semaphore } from '../../../util/semaphore.ts';
import { roughSize } from '../../../util/units.ts';
import { ClaimIndex } from '../../desired/claims.ts';
import { formerSpecs } from '../../desired/compare.ts';
import type { Catalog } from '../../providers/catalog.ts';
import { type Hosts, track } from '../../providers/hosts.ts';
import type { Reconciled } from '../../records/reconcile-records.ts';
import type { KeptRecord, RecordIndex } from '../../records/record-index.ts';
import { type Presence, READS_IN_FLIGHT } from '../../records/refresh.ts';
import { awaitsOwner, partsHeldBy } from '../../records/transitions.ts';
import type { Decision } from '../decide.ts';
import type { Keep, Removal } from '../removals.ts';

export interface KeepingInputs {
  readonly removals: ReadonlyMap<string, Removal>;
  readonly decisions: ReadonlyMap<string, Decision>;
  /** The kept objects that the plan neither restores nor deletes. */
  readonly staying: readonly KeptRecord[];
  /** Undefined if `undo` is off. What the trash still needs is kept even then. */
  readonly keepMs: number | undefined;
  readonly reconciled: Reconciled & { readonly presenceByKey: Map<string, Presence> };
  readonly catalog: Catalog;
  readonly hosts: Hosts;
  readonly lineage: string;
  readonly diagnostics: Diagnostics;
}

/** The keys of the records that stand for what a kind says it needs. An object that no record has is not ours to keep. */
export function keysOf(needs: readonly Need[], of: StoredObject, records: RecordIndex, catalog: Catalog): string[] {
  return needs.flatMap(({ kind, id }) => {
    const all = [...records.onHost(of.connection, kind, id), ...records.aliasesOf({ ...of, kind, id }, catalog)];
    // An object that the plan moves leaves its source in its place.
    return (all.find(({ kept, movedTo }) => !kept && movedTo) ?? all.find(({ kept }) => !kept) ?? all[0])?.key ?? [];
  });
}

const isWhole = ({ phase, deleting, id }: StoredObject) => phase !== 'creating' && !deleting && id !== undefined;

class Keeping {
  private readonly assessments = new Map<string, Assessment>();
  private readonly needs = new Map<string, readonly string[]>();
  /** By key: why an object that the plan deletes cannot be kept. */
  private readonly refusals = new Map<string, string>();
  /** By key: the resource that needs a name which the object would hold on to in the trash. */
  private readonly takers = new Map<string, Decision>();
  private readonly deletes: readonly Removal[];

  constructor(private readonly inputs: KeepingInputs) {
    this.deletes = [...inputs.removals.values()].filter(({ action, isInTheWay }) => action === 'delete' && !isInTheWay);
  }

  private trashOf({ kind }: StoredObject) {
    return this.inputs.catalog.kind(kind).trash;
  }

  private partsOf(record: StoredObject): StoredObject[] {
    return partsHeldBy(record, this.inputs.reconciled.records).filter(isWhole);
  }

  /** A host that does not answer fails only its own objects. */
  async assess(): Promise<void> {
    const { reconciled, hosts, lineage, catalog } = this.inputs;
    const { presenceByKey, records } = reconciled;
    const reads = new Semaphore(READS_IN_FLIGHT);
    const assess = async ({ record }: Removal) => {
      const { key, id = '', connection } = record;
      const trash = this.trashOf(record);
      if (!trash || !isWhole(record) || presenceByKey.get(key)?.state === 'failed') return;
      try {
        const found = await trash.assess?.(await hosts.context(connection, true), { ...track(record, lineage), id });
        this.assessments.set(key, found ?? {});
        const parts = this.partsOf(record).map((part) => part.key);
        this.needs.set(key, [...parts, ...keysOf(found?.needs ?? [], record, records, catalog)]);
      } catch (error) {
        if (error instanceof Interrupted) throw error;
        presenceByKey.set(key, { state: 'failed', error });
      }
    };
    await Promise.all(this.deletes.map((removal) => reads.run(() => assess(removal))));
  }

  private findTakers(): void {
    const { staying, decisions, catalog } = this.inputs;
    const held = new ClaimIndex<string>();
    for (const record of [...staying, ...this.deletes.map((removal) => removal.record)])
      if (this.trashOf(record)?.name && !record.kept?.vacated)
        held.add({ ...record, kind: catalog.kind(record.kind) }, record.key);
    for (const decision of decisions.values())
      if (decision.action !== 'keep')
        for (const { holder } of held.clashes(decision.desired)) this.takers.set(holder, decision);
  }

  private ownRefusal(record: StoredObject): string | undefined {
    const trash = this.trashOf(record);
    if (!trash) return `a ${record.kind} cannot be kept`;
    if (!isWhole(record)) return record.deleting ? 'its deletion has begun' : 'it was never finished';
    const taker = trash.name === 'held' && this.takers.get(record.key);
    if (taker) return `it cannot be renamed, and ${taker.desired.address} needs its name`;
    const shared = this.partsOf(record).find(({ key }) => this.inputs.removals.get(key)?.action !== 'delete');
    return shared ? `${shared.address} stays in use` : this.assessments.get(record.key)?.refusal;
  }

  /** An object goes for good with anything that it needs, and so do the parts of a machine that does. */
  private findRefusals(): void {
    const { records } = this.inputs.reconciled;
    const dependents = new Map<string, string[]>();
    for (const [key, needs] of this.needs) for (const need of needs) append(dependents, need, key);
    for (const { record } of this.deletes) {
      const why = this.ownRefusal(record);
      if (why) this.refusals.set(record.key, why);
    }
    // A map's iterator also visits what is added on the way.
    for (const key of this.refusals.keys()) {
      const record = records.get(key) as StoredObject;
      const parts = record.phase === 'creating' ? [] : this.partsOf(record).map((part) => part.key);
      for (const other of [...(dependents.get(key) ?? []), ...parts])
        if (this.needs.has(other) && !this.refusals.has(other))
          this.refusals.set(other, `${record.address} cannot be kept`);
    }
  }

  /** The keys of all that is in the trash after the plan, and of all that this needs. */
  private findKept(): Set<string> {
    const { staying, keepMs, reconciled } = this.inputs;
    const holdsData = ({ record }: Removal) =>
      !this.trashOf(record)?.onlyIfNeeded && !awaitsOwner(record) && !this.refusals.has(record.key);
    const own = keepMs === undefined ? [] : this.deletes.filter(holdsData).map(({ record }) => record);
    return reachable(
      [...own, ...staying].map(({ key }) => key),
      (key) => this.needs.get(key) ?? reconciled.records.get(key)?.kept?.needs ?? [],
    );
  }

  private refuse(record: StoredObject, message: string, blocking: string): void {
    const { desired } = this.takers.get(record.key) ?? {};
    const remedy = `Choose another name, or delete what is kept with "vmctl trash empty '${blocking}'".`;
    this.inputs.diagnostics.error(message, desired?.placeOf(['name']), remedy, desired?.address ?? record.address);
  }

  private copyOf(record: StoredObject, bytes = 0): string {
    const taker = this.takers.get(record.key)?.desired.address;
    return `${taker === record.address ? 'the new one' : taker} needs its name, so keeping it takes a copy of ${roughSize(bytes)}`;
  }

  private withKeeping(removal: Removal, kept: ReadonlySet<string>): Removal {
    const { record } = removal;
    const { key } = record;
    const { keepMs, staying } = this.inputs;
    const refusal = this.refusals.get(key);
    const needer = refusal && staying.find((other) => other.kept.needs.includes(key));
    if (needer)
      this.refuse(record, `the kept ${needer.address} needs ${record.address}, but ${refusal}`, needer.address);
    if (refusal || !kept.has(key)) return keepMs === undefined ? removal : { ...removal, notKept: refusal };
    const { bytes, caveat } = this.assessments.get(key) ?? {};
    const vacate = this.takers.has(key);
    const caveats = [caveat, vacate && this.copyOf(record, bytes)].filter((text) => typeof text === 'string');
    return { ...removal, keep: { ms: keepMs ?? 0, needs: this.needs.get(key) ?? [], bytes, vacate, caveats } };
  }

  /** Finishes a keep that was interrupted, or has a kept object give up its name. */
  private moreWorkOn(record: KeptRecord): Removal[] {
    const { catalog, reconciled, diagnostics } = this.inputs;
    const { key, address, kept } = record;
    const vacate = this.takers.has(key);
    if (vacate && this.trashOf(record)?.name === 'held') {
      this.refuse(record, `the trash has ${address}, which has this name and differs from it`, address);
      return [];
    }
    if (!vacate && (!kept.unfinished || reconciled.presenceByKey.get(key)?.state === 'failed')) return [];
    if (vacate)
      diagnostics.add({ severity: 'notice', message: `the trash has ${address}: ${this.copyOf(record, kept.bytes)}` });
    return [
      {
        ...{ record, action: 'delete', protected: false },
        reason: 'its move to or from the trash was interrupted',
        impact: kept.unfinished ? catalog.kind(record.kind).meta.removal : 'none',
        keep: { ms: 0, needs: kept.needs, bytes: kept.bytes, vacate, caveats: [] },
      },
    ];
  }

  /** A half-kept object that the plan restores may still hold what the plan deletes. Finishing the keep lets go of that. */
  private halfKeptHolders(): KeptRecord[] {
    const { decisions, removals, reconciled } = this.inputs;
    const restored = new Set([...decisions.values()].map(({ restore }) => restore?.prior?.key));
    const holdsDeleted = (record: KeptRecord) =>
      referencesIn(formerSpecs(record)).some(({ incarnation = '' }) => removals.get(incarnation)?.action === 'delete');
    return reconciled.records.kept().filter((one) => one.kept.unfinished && restored.has(one.key) && holdsDeleted(one));
  }

  decide(): Map<string, Removal> {
    this.findTakers();
    this.findRefusals();
    const kept = this.findKept();
    const all = [
      ...[...this.inputs.removals.values()].map((one) =>
        one.action === 'delete' && !one.isInTheWay && !one.record.copyOf ? this.withKeeping(one, kept) : one,
      ),
      ...[...this.inputs.staying, ...this.halfKeptHolders()].flatMap((record) => this.moreWorkOn(record)),
    ];
    const keeps = new Map(all.flatMap(({ record, keep }) => (keep && record.owner ? [[record.key, keep]] : [])));
    const withParts = ({ keep, ...removal }: Removal): Removal => {
      const parts = keep?.needs.flatMap((key) => (keeps.has(key) ? [[key, keeps.get(key) as Keep] as const] : []));
      return keep ? { ...removal, keep: { ...keep, parts: new Map(parts) } } : removal;
    };
    return new Map(all.map((removal) => [removal.record.key, withParts(removal)]));
  }
}

/** Returns the removals, each with what becomes of its object, and those that kept objects still need. */
export async function withKeeping(inputs: KeepingInputs): Promise<ReadonlyMap<string, Removal>> {
  if (inputs.keepMs === undefined && inputs.reconciled.records.kept().length === 0) return inputs.removals;
  const keeping = new Keeping(inputs);
  await keeping.assess();
  return keeping.decide();
}
