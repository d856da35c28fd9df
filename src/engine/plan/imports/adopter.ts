import type { Resource } from '../../../manifest/eval/evaluation.ts';
import { ManifestError } from '../../../model/diagnostic.ts';
import { referencesIn } from '../../../model/reference.ts';
import { hasUnknown } from '../../../model/value.ts';
import type { Adoption, Observation } from '../../../sdk/index.ts';
import type { StoredObject } from '../../../state/records.ts';
import { HostError, Interrupted, UserError } from '../../../util/errors.ts';
import { groupBy, own } from '../../../util/json.ts';
import { declarationOf } from '../../desired/addresses.ts';
import { formerSpecs } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import { asPlanned } from '../../desired/expand.ts';
import { formerAddresses } from '../../desired/moves.ts';
import { futureValues, type ResourceValues, recordedValues } from '../../desired/resource-values.ts';
import type { Session } from '../../desired/session.ts';
import { HostSkipped } from '../../providers/hosts.ts';
import type { Reconciled } from '../../records/reconcile-records.ts';
import { observationOf, type Presence, presenceOf } from '../../records/refresh.ts';
import { importTombstone, isTombstone } from '../../records/tombstones.ts';
import type { Decision } from '../decide.ts';
import { type Found, findNamed, findProved, NothingToImport, type Search, type Unproved } from './find.ts';
import { adoptedRecord, withFirstObservation } from './records.ts';

/**
 * What to adopt: the objects that `import` keys name, the one that `vmctl import` names, or for `state recover` all
 * that can be proved to be ours.
 */
export type AdoptionRequest =
  | { readonly by: 'key' }
  | { readonly by: 'command'; readonly address: string; readonly nameOrId: string }
  /** `except` has the ids of the objects that are in a trash. */
  | { readonly by: 'proof'; readonly lineage?: string; readonly except?: ReadonlySet<string> };

export interface Adopted extends Found {
  /** The resource's own record, unless it had one, then those of its owned parts. */
  readonly newRecords: readonly StoredObject[];
}

/** Expands a resource. `decidePart` is called with each owned part, and returns its values. */
export type Expander = (decidePart: (part: Desired) => ResourceValues) => Desired;

/** The value of a resource's `import` key. */
export function importKeyOf(resource: Resource): string | undefined {
  const { import: node, lookup } = resource.declaration.keys;
  if (!node) return undefined;
  if (lookup) throw new ManifestError('import and lookup cannot be used together', node.place, 'Keep one of them.');
  const value = resource.evaluate(node);
  if (value === null || (hasUnknown(value) && resource.scope.evaluation.inputs.lenient)) return undefined;
  if ((typeof value === 'string' && value !== '') || typeof value === 'number') return String(value);
  const remedy = 'Write it out, or derive it from variables that are not sensitive.';
  throw new ManifestError('import must be a name or an id that is known at plan', node.place, remedy);
}

/** Adds records for existing objects to the plan's `RecordIndex`, just before the planner decides about them. */
export class Adopter {
  /** By the address of the resource. */
  readonly adopted = new Map<string, Adopted>();
  readonly unproved = new Map<string, Unproved>();
  /** By address: a tombstone for each `import` key that has been used. */
  readonly tombstones = new Map<string, StoredObject>();
  private readonly recorded: ReadonlyMap<string, StoredObject[]>;

  constructor(
    private readonly session: Session,
    private readonly reconciled: Reconciled & { readonly presenceByKey: Map<string, Presence> },
    private readonly request: AdoptionRequest,
  ) {
    this.recorded = groupBy(session.snapshot.objects, ({ address }) => address);
  }

  /** Adopts an object for the resource, if the request covers it and it has no record. `key` is its `import` key. */
  consider(resource: Resource, key: string | undefined, expand: Expander): void {
    const { address } = resource;
    const { request } = this;
    const current = this.reconciled.records.current(address);
    const stored = this.recorded.get(address) ?? [];
    // A key that was left in place must not take the object back from a state that has imported it since.
    const takenOver = this.reconciled.takenOver.find(({ record }) => record.address === address)?.record;
    const isNamedByKey = (record: StoredObject) =>
      isTombstone(record)
        ? record.notes.import === key
        : [record.kept?.was.id, record.kept && record.spec.name].includes(key ?? null);
    const used = current ?? takenOver ?? stored.find(isNamedByKey);
    if (key !== undefined && used) this.tombstones.set(address, importTombstone(used, key));
    const named = request.by === 'command' && request.address === address ? request.nameOrId : undefined;
    const nameOrId = request.by === 'key' && !used ? key : named;
    if (current || (nameOrId === undefined && request.by !== 'proof')) return;
    // If the imported object has vanished, it is imported again should it be back. Otherwise it is created anew.
    const gone = request.by === 'key' ? stored.find(({ id, spec }) => key === id || key === spec.name) : undefined;

    const desired = expand(({ kind, address, spec, sensitive }) => futureValues(kind, address, spec, sensitive));
    try {
      const found = this.session.deferredReads.get(`find ${address}`, () => this.find(resource, desired, nameOrId));
      if ('why' in found) this.unproved.set(address, found);
      else this.adopt(address, found, expand);
    } catch (error) {
      if (error instanceof HostSkipped) return;
      if (error instanceof NothingToImport && gone && key !== undefined) {
        this.tombstones.set(address, importTombstone(gone, key));
        return;
      }
      // An id, or another name than its own, can only mean an object that the user expects to exist.
      if (
        error instanceof NothingToImport &&
        request.by === 'key' &&
        key === desired.spec.name &&
        this.isAddedToGroup(address)
      ) {
        const message = `${error.message}, so it is created`;
        this.session.project.diagnostics.add({ severity: 'warning', address, message });
        return;
      }
      if (!(error instanceof UserError) || error instanceof Interrupted || error instanceof ManifestError) throw error;
      const place = (request.by === 'key' && resource.declaration.keys.import?.place) || desired.placeOf([]);
      throw new ManifestError(error.message, place, error.remedy);
    }
    const [record] = this.adopted.get(address)?.newRecords ?? [];
    if (key !== undefined && record) this.tombstones.set(address, importTombstone(record, key));
  }

  /** Whether other instances of the declaration are in the state already, as when its count is raised. */
  private isAddedToGroup(address: string): boolean {
    const declaration = declarationOf(address);
    return [...this.recorded.keys()].some((other) => other !== address && declarationOf(other) === declaration);
  }

  /**
   * Adopts the parts that a machine lists as its own, but that the state has never heard of, as after `state restore`.
   * The plan would otherwise put blank ones in their place. Returns whether it adopted any.
   */
  adoptListedParts([owner, ...parts]: readonly [Decision, ...Decision[]]): boolean {
    const { desired, prior, seen } = owner;
    const { address, kind } = desired;
    const missing = parts.filter(({ action }) => action === 'create').map((part) => part.desired);
    if (missing.length === 0 || this.request.by !== 'key' || this.adopted.has(address)) return false;
    if (!seen || prior?.kind !== kind.meta.name || seen.mark?.token !== prior.token) return false;

    const adoption = this.session.deferredReads.get(`parts of ${address}`, () => this.listParts(owner, prior, seen));
    const known = referencesIn(formerSpecs(prior)).map(({ $to }) => $to);
    const candidates = missing.flatMap((part): [Desired, StoredObject][] => {
      const listed = own(adoption.parts, part.address.slice(address.length + 1));
      if (!listed || known.includes(listed.id) || this.trackedAt(part, listed.id)) return [];
      return [[part, adoptedRecord(part, listed, this.reconciled.records, this.session.snapshot.serial)]];
    });
    const newRecords = this.record(address, candidates);
    if (newRecords.length > 0) this.adopted.set(address, { observation: seen, adoption, newRecords });
    return newRecords.length > 0;
  }

  private async listParts({ desired }: Decision, { connection }: StoredObject, seen: Observation): Promise<Adoption> {
    const host = await this.session.hosts.context(connection, true);
    try {
      return (await desired.kind.adoption?.adopt?.(host, seen, asPlanned(desired.spec))) ?? {};
    } catch (error) {
      // A kind refuses a machine that lists a part which is gone. Making that part anew is what the plan is for.
      if (error instanceof UserError && !(error instanceof HostError) && !(error instanceof Interrupted)) return {};
      throw error;
    }
  }

  private trackedAt({ kind, connection }: Desired, id: string): string | undefined {
    return this.reconciled.records.onHost(connection, kind.meta.name, id)[0]?.address;
  }

  private async find(resource: Resource, desired: Desired, nameOrId: string | undefined): Promise<Found | Unproved> {
    const addresses = [desired.address, ...formerAddresses(resource)];
    const host = await this.session.hosts.context(desired.connection, true);
    const { request } = this;
    const isKept = (id: string) => request.by === 'proof' && request.except?.has(id);
    const search: Search = {
      host,
      desired,
      trackedAt: (id) => (isKept(id) ? 'the trash' : this.trackedAt(desired, id)),
    };
    if (nameOrId !== undefined) return findNamed(search, nameOrId);
    return findProved(search, addresses, request.by === 'proof' ? request.lineage : undefined);
  }

  /** Drafts the record of the resource, then those of the parts that exist and have none. */
  private draftRecords(address: string, found: Found, expand: Expander): [Desired, StoredObject][] {
    const { records } = this.reconciled;
    const { serial } = this.session.snapshot;
    const { observation, adoption, verdict } = found;
    const candidates: [Desired, StoredObject][] = [];
    const owner = expand((part) => {
      const existing = own(adoption.parts, part.address.slice(address.length + 1));
      const surviving = records.current(part.address);
      if (surviving && existing && surviving.id !== existing.id) {
        const remedy = `To take ${existing.id} in its place, forget it first with "vmctl state rm".`;
        throw new UserError(`${part.address} still stands for ${surviving.id}`, remedy);
      }
      if (surviving) return recordedValues(part.kind, surviving);
      if (!existing) return futureValues(part.kind, part.address, part.spec, part.sensitive);
      const record = adoptedRecord(part, existing, records, serial);
      candidates.push([part, record]);
      return recordedValues(part.kind, record);
    });
    const token = this.request.by === 'proof' ? observation.mark?.token : undefined;
    const record = adoptedRecord(owner, { ...adoption, id: observation.id, token }, records, serial);
    const unfinished = { phase: 'creating', taint: 'failed', everReady: undefined } as const;
    candidates.unshift([owner, verdict?.is === 'broken' ? { ...record, ...unfinished } : record]);
    return candidates;
  }

  private adopt(address: string, found: Found, expand: Expander): void {
    this.adopted.set(address, {
      ...found,
      newRecords: this.record(address, this.draftRecords(address, found, expand)),
    });
  }

  /** Adds the drafted records whose objects exist, and returns them. */
  private record(address: string, candidates: readonly [Desired, StoredObject][]): StoredObject[] {
    const { records, presenceByKey } = this.reconciled;
    if (candidates.length === 0) return [];
    const seen = this.session.deferredReads.get(`observe ${address}`, () =>
      Promise.all(candidates.map(([desired, record]) => this.observe(desired, record))),
    );
    for (const [desired, { id = '' }] of candidates) {
      const holder = this.trackedAt(desired, id);
      if (holder)
        throw new UserError(`${id} is already tracked as ${holder}`, 'To give it a new address, use moved_from.');
    }
    const newRecords = candidates.flatMap(([desired, record], at) => {
      const observation = seen[at];
      if (!observation) return [];
      presenceByKey.set(record.key, { state: 'present', observation });
      return [withFirstObservation(record, desired, observation)];
    });
    records.apply({ put: newRecords });
    return newRecords;
  }

  /** Returns undefined for a part that its owner lists, but that is gone. */
  private async observe({ kind, connection }: Desired, record: StoredObject): Promise<Observation | undefined> {
    const host = await this.session.hosts.context(connection, true);
    const presence = await presenceOf(host, kind, record, this.session.snapshot.lineage);
    if (presence.state === 'hidden')
      throw new UserError(`${record.id} cannot be read: ${presence.why}`, 'Fix that first.');
    if (presence.state === 'present' || record.owner) return observationOf(presence);
    throw new UserError(`${record.id} is not the ${kind.meta.name} that this resource describes`, 'Check its name.');
  }
}
