import { type Evaluation, Resource } from '../../manifest/eval/evaluation.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import { isReference } from '../../model/reference.ts';
import { hasUnknown, Unknown } from '../../model/value.ts';
import type { Outputs, StoredObject, StoredOutput } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { equal, isRecord, type Json, own } from '../../util/json.ts';
import { describe } from '../desired/describe.ts';
import { type Desired, keptStopped } from '../desired/desired.ts';
import { expand } from '../desired/expand.ts';
import { ReferenceResolver } from '../desired/references.ts';
import { type ResourceValues, recordedValues, type Spec } from '../desired/resource-values.ts';
import { evaluateWith } from '../desired/scope.ts';
import type { Decision } from '../plan/decide.ts';
import type { Plan } from '../plan/plan.ts';
import { outputOf } from '../plan/planner.ts';
import { finishLookups } from './lookups.ts';
import type { Run } from './run.ts';

/** Whether every value that was known at plan is still the same. */
function matchesPlan(planned: unknown, actual: unknown): boolean {
  if (planned instanceof Unknown || planned === undefined) return true;
  if (!hasUnknown(planned) && !isRecord(planned) && !Array.isArray(planned)) return equal(planned, actual);
  if (isReference(planned)) return hasUnknown(planned.$to) || (isReference(actual) && planned.$to === actual.$to);
  if (Array.isArray(planned)) {
    if (!Array.isArray(actual)) return false;
    // An unknown item that turns out to be null drops out of its list.
    return planned.length === actual.length
      ? planned.every((item, at) => matchesPlan(item, actual[at]))
      : hasUnknown(planned);
  }
  return (
    isRecord(planned) &&
    isRecord(actual) &&
    Object.entries(planned).every(([key, item]) => matchesPlan(item, own(actual, key)))
  );
}

/** Evaluates the manifest again during apply, as the values that were unknown at plan become known. */
export class Resolver {
  readonly evaluation: Evaluation;
  private readonly references: ReferenceResolver;
  private readonly values: Map<string, ResourceValues>;
  private readonly unfinished = new Set<string>();
  private expanded = false;

  constructor(
    private readonly run: Run,
    readonly plan: Plan,
  ) {
    const { project, providers } = run.session;
    this.values = new Map(plan.values);
    for (const [address, { action }] of plan.decisions) if (action !== 'keep') this.unfinished.add(address);
    this.evaluation = evaluateWith({ ...project, planned: true }, project.catalog, ({ address }) =>
      this.valuesAt(address),
    );
    this.references = new ReferenceResolver(project.catalog, providers, (kind, id) =>
      run.records.withId(kind, id).map(({ address }) => address),
    );
  }

  valuesAt(address: string): ResourceValues {
    return this.values.get(address) as ResourceValues;
  }

  /** Makes an object's recorded values available to the resources that depend on it. */
  finished({ address, kind }: Desired): void {
    const record = this.run.records.current(address);
    this.unfinished.delete(address);
    if (record) this.values.set(address, recordedValues(kind, record));
  }

  /** Gives a machine's move the values of a copy that it carries. Without a copy, goes back to those of the plan. */
  foresee({ address, kind }: Desired, copy: StoredObject | undefined): void {
    this.values.set(address, copy ? recordedValues(kind, copy) : (this.plan.values.get(address) as ResourceValues));
  }

  /** Like `finished`, for an object that has been read again, unless its own work is unfinished. */
  reread(desired: Desired): void {
    if (!this.unfinished.has(desired.address)) this.finished(desired);
  }

  /** The object as it should be, with the values that have become known by now. */
  async resolveSoFar({ desired: planned }: Pick<Decision, 'desired'>): Promise<Desired> {
    await this.lookUp(planned.dependencies.keys());
    return this.run.session.deferredReads.resolve(() => this.describeAgain(planned));
  }

  /** The object as it should be, with every value known. The unknown items of the list `partial` are left out. */
  async resolve({ desired: planned }: Decision, partial?: string): Promise<Desired> {
    if (!hasUnknown([planned.spec, planned.triggers])) return planned;
    const actual = await this.resolveSoFar({ desired: planned });
    const mismatch = Object.keys(actual.spec).find(
      (field) =>
        (field !== partial && hasUnknown(actual.spec[field])) || !matchesPlan(planned.spec[field], actual.spec[field]),
    );
    if (mismatch || hasUnknown(actual.triggers))
      throw new UserError(
        `${mismatch ?? 'replace_on'} is not what the plan expected`,
        'Nothing was done to it. Apply again to see a new plan.',
      );
    const knownItems = partial && { [partial]: [actual.spec[partial]].flat().filter((item) => !hasUnknown(item)) };
    return {
      ...actual,
      spec: { ...actual.spec, ...knownItems },
      dependencies: planned.dependencies,
      lifecycle: planned.lifecycle,
      keepsData: planned.keepsData,
      triggers: planned.triggers === undefined ? undefined : actual.triggers,
    };
  }

  /** Makes the lookups that were deferred. The default is all of them, which the outputs need. */
  lookUp(addresses: Iterable<string> = [...this.values.keys()]): Promise<void> {
    const { values, unfinished, run } = this;
    const describeAgain = (address: string) => this.describeAgain({ address });
    return finishLookups(addresses, { run, values, unfinished, describeAgain });
  }

  /** The spec with `self` evaluated as the object that is now recorded. */
  async withSelf(desired: Desired): Promise<Spec> {
    this.finished(desired);
    return (await this.run.session.deferredReads.resolve(() => this.describeAgain(desired, true))).spec;
  }

  /** Lets the evaluation see the values that have become known. */
  refresh(): void {
    this.evaluation.tracker.forgetProvisional();
    if (!this.expanded) this.evaluation.root.resources();
    this.expanded = true;
  }

  private describeAgain(planned: Pick<Desired, 'address' | 'owner'>, withSelf = false): Desired {
    const { project, providers, deferredReads } = this.run.session;
    const { catalog } = project;
    this.refresh();
    const resource = this.evaluation.instances.get(planned.owner ?? planned.address);
    if (!(resource instanceof Resource)) throw new Error(`${planned.address} was planned, but is not declared`);

    const diagnostics = new Diagnostics();
    const context = {
      catalog,
      providers,
      diagnostics,
      withSelf,
      references: this.references,
      isUndo: this.plan.wayBack !== undefined,
      outside: { deferredReads, signal: this.run.signal },
      valuesOf: ({ address }: Resource) => this.valuesAt(address),
      valuesAt: (address: string) => this.values.get(address),
      pinned: ({ address }: Desired) => {
        const { revivedFrom, action, prior, restore } = this.plan.decisions.get(address) ?? {};
        if (restore?.prior) return this.plan.reconciled.records.get(restore.prior.key);
        const current = this.run.records.current(address);
        // A replacement is prepared while the old object is still there, and must not take its pins.
        return revivedFrom ?? (action === 'replace' && current?.key === prior?.key ? undefined : current);
      },
    };
    const parts: Desired[] = [];
    const described = describe(resource, catalog.kind(resource.declaration.kind), context);
    if (resource.declaration.keys.lookup) {
      diagnostics.throwIfFailed();
      return described;
    }
    const { stopped } = this.plan.decisions.get(resource.address)?.desired ?? {};
    const owner = expand(stopped ? keptStopped(described) : described, context, (part) => {
      parts.push(part);
      if (this.values.has(part.address)) return this.valuesAt(part.address);
      throw new UserError(`${part.address} was not in the plan`, 'Give it values that are known at plan.');
    });
    diagnostics.throwIfFailed();
    const found = [owner, ...parts].find(({ address }) => address === planned.address);
    if (!found) throw new UserError('it turned out not to be needed', 'Apply again to see a new plan.');
    return found;
  }

  /** An output that cannot be evaluated, after a failure or with `--target`, keeps its last value. */
  outputs(previous: Outputs, diagnostics: Diagnostics): Outputs {
    const { root, tracker } = this.evaluation;
    tracker.forgetProvisional();
    const entries = [...root.module.outputs.keys()].flatMap((name): [string, StoredOutput][] => {
      const output = diagnostics.attempt(() => outputOf(root, name));
      const result =
        output && !hasUnknown(output.value) ? { ...output, value: output.value as Json } : own(previous, name);
      return result ? [[name, result]] : [];
    });
    return Object.fromEntries(entries);
  }
}
