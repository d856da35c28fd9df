import { type Reference, referencesIn } from '../../../model/reference.ts';
import type { Claim } from '../../../sdk/index.ts';
import { append } from '../../../util/json.ts';
import { formerSpecs } from '../../desired/compare.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import type { Decision } from '../decide.ts';
import { type Removal, storedEdges } from '../removals.ts';
import type { Detach, Operation, Put, Remove } from './operations.ts';

/** The operations of a plan, and the facts that the ordering passes share. It starts with no edges. */
export class OperationGraph {
  /** By address: one for each decision. */
  readonly puts = new Map<string, Put>();
  /** By key: one for each record that is not abandoned, whether or not its object is removed. */
  readonly removes = new Map<string, Remove>();
  readonly detaches: Detach[] = [];
  private readonly dependencies: ReadonlyMap<string, ReadonlySet<string>>;
  private readonly dependents = new Map<string, string[]>();

  constructor(
    readonly decisions: ReadonlyMap<string, Decision>,
    readonly removals: ReadonlyMap<string, Removal>,
    readonly records: RecordIndex,
  ) {
    for (const [address, decision] of decisions)
      this.puts.set(address, { type: 'put', address, decision, waitsFor: new Set() });
    this.dependencies = storedEdges(records);
    for (const [key, targets] of this.dependencies) {
      const address = records.get(key)?.address ?? '';
      this.removes.set(key, { type: 'remove', address, removal: removals.get(key), waitsFor: new Set() });
      for (const target of targets) append(this.dependents, target, key);
    }
  }

  operations(): Operation[] {
    return [...this.detaches, ...this.removes.values(), ...this.puts.values()];
  }

  addDetach({ address, decision }: Put, targets: readonly Reference[], claims: readonly Claim[] = []): Detach {
    const detach: Detach = { type: 'detach', address, decision, targets, claims, waitsFor: new Set() };
    this.detaches.push(detach);
    return detach;
  }

  /** The keys of the records that this one depended on when it was last applied. */
  dependenciesOf(key: string): Iterable<string> {
    return this.dependencies.get(key) ?? [];
  }

  /** The keys of the records that depended on this one when they were last applied. */
  dependentsOf(key: string): readonly string[] {
    return this.dependents.get(key) ?? [];
  }

  /** The remove for the record that the address of `put` has now. */
  removeOfPrior({ decision: { prior } }: Put): Remove | undefined {
    return prior && this.removes.get(prior.key);
  }

  /** The decision for the record, or for its owner, if that is under `lifecycle.rolling`. */
  private rollingDecision(key: string): Decision | undefined {
    const record = this.records.get(key);
    const decision = this.decisions.get(record?.owner ?? record?.address ?? '');
    return decision?.desired.lifecycle.rolling === undefined ? undefined : decision;
  }

  isInRollingReplacement(key: string): boolean {
    return this.rollingDecision(key)?.action === 'replace';
  }

  /** Whether an instance of a rolling resource refers to the record, and so may use it until its batch starts. */
  isUsedByRolling(key: string): boolean {
    return this.dependentsOf(key).some((dependent) => this.rollingDecision(dependent) && this.refersTo(dependent, key));
  }

  /** Whether a dependent's spec has a reference to the record. If not, its edge is only for ordering. */
  refersTo(dependentKey: string, key: string): boolean {
    const [dependent, target] = [this.records.get(dependentKey), this.records.get(key)];
    return referencesIn(dependent && formerSpecs(dependent)).some(
      ({ address, incarnation, $to }) => incarnation === key || address === target?.address || $to === target?.id,
    );
  }
}

/** Makes `operation` wait for `awaited`, if both exist. */
export function addEdge(operation: Operation | undefined, awaited: Operation | undefined): void {
  if (awaited) operation?.waitsFor.add(awaited);
}
