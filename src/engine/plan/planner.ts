import { type Evaluation, ModuleCall, type Resource, type Scope, StackReader } from '../../manifest/eval/evaluation.ts';
import { Cycle } from '../../manifest/eval/tracker.ts';
import { isWithin } from '../../model/address.ts';
import { type Diagnostics, toDiagnostic } from '../../model/diagnostic.ts';
import { flatten, UNKNOWN, type Value } from '../../model/value.ts';
import type { Kind } from '../../sdk/index.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import { own } from '../../util/json.ts';
import { spellings } from '../desired/compare.ts';
import { type DeferredReads, SUSPENDED } from '../desired/deferred-reads.ts';
import { type DescribeContext, describe } from '../desired/describe.ts';
import type { Desired } from '../desired/desired.ts';
import { type ExpandContext, expand } from '../desired/expand.ts';
import type { Pinning } from '../desired/lookup.ts';
import { formerAddresses, movedRecords } from '../desired/moves.ts';
import type { Project } from '../desired/project.ts';
import { ReferenceResolver } from '../desired/references.ts';
import { futureValues, type ResourceValues } from '../desired/resource-values.ts';
import { evaluateWith } from '../desired/scope.ts';
import type { Hosts } from '../providers/hosts.ts';
import type { Providers } from '../providers/providers.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import { awaitsOwner, makeCurrent, withdraw } from '../records/transitions.ts';
import type { Decision } from './decide.ts';
import { type Decisions, ResourceDecider } from './decide-resource.ts';
import { type Adopter, importKeyOf } from './imports/adopter.ts';
import { planLookup } from './lookups.ts';
import type { Stops } from './stops.ts';
import type { RestoreRequest } from './trash/candidates.ts';
import { movedTo } from './trash/way-back.ts';

export interface PlannerInputs extends RestoreRequest {
  readonly project: Project;
  readonly providers: Providers;
  readonly reconciled: Reconciled;
  /** From `--replace`. */
  readonly replace: readonly string[];
  readonly adopter?: Adopter;
  /** By address: the pins that the state has for lookups. */
  readonly pins?: ReadonlyMap<string, StoredObject>;
  /** By address: the ids that the pinned lookups of a saved plan chose. */
  readonly chosen?: Readonly<Record<string, string>>;
  readonly stops?: Stops;
  readonly onRead?: (address: string, name: string) => void;
  /** Absent in `validate`, which does no I/O. */
  readonly outside?: { readonly deferredReads: DeferredReads; readonly hosts: Hosts; readonly signal: AbortSignal };
}

export interface PlannedOutput {
  readonly value: Value;
  readonly sensitive: boolean;
}

export function outputOf(scope: Scope, name: string): PlannedOutput {
  let sensitive = false;
  const value = flatten(scope.output(name) ?? null, () => {
    sensitive = true;
  });
  return { value, sensitive };
}

/**
 * Decides what happens to each resource. Reading an attribute of a resource decides that resource first. A replacement
 * therefore spreads by value: its attributes become unknown, which is a change for every field that uses them.
 */
export class Planner {
  readonly decisions = new Map<string, Decision>();
  /** By address. Includes lookups, which have no decision. */
  readonly values = new Map<string, ResourceValues>();
  readonly lookups = new Map<string, Desired>();
  /** New address to old. */
  readonly moves = new Map<string, string>();
  readonly outputs = new Map<string, PlannedOutput>();
  /** The project and the module calls whose manifests have no `resources` key. */
  scopesWithoutResources: Scope[] = [];

  readonly evaluation: Evaluation;
  private readonly diagnostics: Diagnostics;
  private readonly context: DescribeContext & ExpandContext;
  private readonly decider: ResourceDecider;
  private readonly inCycles = new Set<string>();
  /**
   * The addresses that were suspended in this pass, so that a long chain is not followed again from each of its links.
   */
  private readonly waiting = new Set<string>();
  private suspended = false;

  constructor(private readonly inputs: PlannerInputs) {
    const { project, providers, reconciled, outside } = inputs;
    const { catalog, diagnostics } = project;
    this.diagnostics = diagnostics;
    this.evaluation = evaluateWith(project, catalog, (resource) => this.valuesToRead(resource), inputs.onRead);
    this.context = {
      catalog,
      diagnostics,
      providers,
      outside,
      references: new ReferenceResolver(catalog, providers, (kind, id) =>
        reconciled.records.withId(kind, id).map(({ address }) => address),
      ),
      valuesOf: (resource) => this.valuesOf(resource),
      valuesAt: (address) => this.values.get(address),
      pinned: (desired) => this.decider.pinned(desired),
      isUndo: inputs.wayBack !== undefined,
    };
    this.decider = new ResourceDecider({ ...inputs, context: this.context });
  }

  /** Decides all that it can. If a deferred read is missing it throws `SUSPENDED`, and continues when called again. */
  run(): void {
    this.suspended = false;
    this.waiting.clear();
    this.scopesWithoutResources = [];
    this.visit(this.evaluation.root);
    if (this.suspended) throw SUSPENDED;
    for (const [to, from] of this.moves) {
      if (!this.values.has(from)) continue;
      const place = this.decisions.get(to)?.desired.placeOf([]);
      this.diagnostics.error(`moved_from names ${from}, which is still declared`, place, 'Remove one of the two.', to);
    }
  }

  private visit(scope: Scope): void {
    const { module } = scope;
    if (!module.declaresResources) this.scopesWithoutResources.push(scope);
    for (const name of module.variables.keys()) this.attempt(() => scope.variable(name));
    for (const name of module.locals.keys()) this.attempt(() => scope.local(name));
    for (const declaration of module.resources.values()) {
      for (const instance of this.attempt(() => scope.expand(declaration).instances) ?? []) {
        if (instance instanceof ModuleCall) this.visit(instance.inner);
        else if (instance instanceof StackReader) this.attempt(() => instance.get('outputs'));
        else if (this.context.catalog.declarable(declaration.kind) && !this.inCycles.has(instance.address))
          this.attempt(() => this.valuesOf(instance as Resource));
      }
    }
    for (const name of module.outputs.keys()) {
      const output = this.attempt(() => outputOf(scope, name));
      if (output && !scope.caller) this.outputs.set(name, output);
    }
  }

  private attempt<T>(work: () => T): T | undefined {
    try {
      return this.diagnostics.attempt(work);
    } catch (error) {
      if (error === SUSPENDED) this.suspended = true;
      else if (error instanceof Cycle) this.reportCycle(error);
      else throw error;
      return undefined;
    }
  }

  private reportCycle(cycle: Cycle): void {
    if (cycle.path.every((label) => this.inCycles.has(label))) return;
    for (const label of cycle.path) this.inCycles.add(label);
    this.diagnostics.add(toDiagnostic(cycle.toError()));
  }

  private valuesOf(resource: Resource): ResourceValues {
    const { address, declaration } = resource;
    const known = this.values.get(address);
    if (known) return known;
    if (this.waiting.has(address)) throw SUSPENDED;
    const kind = this.context.catalog.declarable(declaration.kind);
    if (!kind) return { address, kind: declaration.kind, spec: {}, attributes: {}, sensitive: [] };
    const { tracker } = this.evaluation;
    if (kind.meta.cyclicField && tracker.isOpen(address) && !declaration.keys.lookup)
      return this.valuesAhead(resource, kind, kind.meta.cyclicField);
    const plan = () => tracker.track(() => this.plan(resource, describe(resource, kind, this.context))).value;
    try {
      const values =
        tracker.guard(address, declaration.place, () => this.diagnostics.attempt(plan, address)) ??
        futureValues(kind, address);
      this.values.set(address, values);
      return values;
    } catch (error) {
      if (error === SUSPENDED) this.waiting.add(address);
      throw error;
    }
  }

  /**
   * For an expression. A cycle through a `cyclicField` may have been entered at a local, or at a module's input or
   * output. That value must be finished first, and the resource is decided once a dependent or `visit` comes to it.
   */
  private valuesToRead(resource: Resource): ResourceValues {
    try {
      return this.valuesOf(resource);
    } catch (error) {
      const { address, declaration } = resource;
      const kind = this.context.catalog.kind(declaration.kind);
      const isOnCycle = error instanceof Cycle && error.path.includes(address);
      if (!isOnCycle || !kind.meta.cyclicField || declaration.keys.lookup) throw error;
      return this.valuesAhead(resource, kind, kind.meta.cyclicField);
    }
  }

  /** For a resource that is read while it is being decided: what it will have, whatever its `cyclicField` holds. */
  private valuesAhead(resource: Resource, kind: Kind, field: string): ResourceValues {
    const { tracker } = this.evaluation;
    const decide = () => {
      const described = describe(resource, kind, { ...this.context, without: field });
      // This reports a cycle through its other fields, whichever resource the planner came to first.
      return this.decide(resource, this.withBackReferences(resource, described));
    };
    const label = `${resource.address} (without ${field})`;
    const [{ values }] = tracker.guard(label, resource.declaration.place, () => tracker.track(decide).value);
    return { ...values, spec: { ...values.spec, [field]: UNKNOWN } };
  }

  /** Sets apart the dependencies that are still being decided. Throws a `Cycle` unless only `cyclicField` has them. */
  private withBackReferences(resource: Resource, described: Desired): Desired {
    const { declaration } = resource;
    const { tracker } = this.evaluation;
    const backReferences = [...described.dependencies.keys()].filter((address) => tracker.isOpen(address));
    if (backReferences.length === 0) return described;
    const { cyclicField } = described.kind.meta;
    const otherFields = [...declaration.fields.keys()].filter((field) => field !== cyclicField);
    const dependencies = new Map(described.dependencies);
    for (const address of backReferences) {
      const isOnlyInField =
        dependencies.get(address) === `reference in ${cyclicField}` &&
        resource.declaredDependencies().every((other) => other.address !== address) &&
        otherFields.every((field) => !described.readBy(field).includes(address));
      // The address is open, so this throws.
      if (!isOnlyInField) tracker.guard(address, declaration.place, () => undefined);
      dependencies.delete(address);
    }
    return { ...described, dependencies, backReferences };
  }

  private plan(resource: Resource, evaluated: Desired): ResourceValues {
    const { outside, reconciled } = this.inputs;
    const described = this.withBackReferences(resource, evaluated);
    // An ordering-only edge reads no attribute, but it can still close a cycle, so every dependency is visited.
    for (const address of described.dependencies.keys())
      this.valuesOf(this.evaluation.instances.get(address) as Resource);
    if (resource.declaration.keys.lookup) {
      // This refuses an `import` key.
      importKeyOf(resource);
      this.lookups.set(described.address, described);
      if (!outside) return futureValues(described.kind, described.address);
      const context = { ...outside, records: reconciled.records, decisions: this.decisions };
      return planLookup(described, context, this.pinningOf(resource));
    }
    const decisions = this.decide(resource, described);
    for (const decision of decisions) this.accept(decision);
    return decisions[0].values;
  }

  private decide(resource: Resource, described: Desired): Decisions {
    const importKey = importKeyOf(resource);
    this.applyMove(resource);
    this.inputs.adopter?.consider(resource, importKey, (decidePart) => expand(described, this.context, decidePart));
    const former = () => formerAddresses(resource);
    return this.decider.decide(this.inputs.stops?.applyTo(described, former) ?? described, former);
  }

  private pinningOf(lookup: Resource): Pinning {
    const { pins, chosen, replace } = this.inputs;
    const { address } = lookup;
    return {
      pin: pins?.size ? [address, ...formerAddresses(lookup)].map((at) => pins.get(at)).find(Boolean) : undefined,
      chooseAgain: replace.some((scope) => isWithin(address, scope)),
      reviewedId: own(chosen, address),
    };
  }

  /** Keeps a decision and the record that it chose, and reports the changes that its kind refuses to make. */
  private accept(decision: Decision): void {
    const { desired, action, changes, values, prior, restore } = decision;
    const { records } = this.inputs.reconciled;
    if (prior && prior !== records.get(prior.key)) records.apply({ put: makeCurrent(prior, records) });
    if (restore?.prior) this.decider.trash.taken.set(restore.prior.key, desired.address);
    this.decisions.set(desired.address, decision);
    this.values.set(desired.address, values);
    for (const { path, effect } of action === 'replace' ? [] : changes) {
      if (typeof effect !== 'object') continue;
      const message = `${spellings(desired.kind, path)[0]} ${effect.refuse}`;
      this.diagnostics.error(message, desired.placeOf(path), effect.remedy, desired.address);
    }
  }

  /** If the resource has no object but one of its former addresses has, moves that record and its parts. */
  private applyMove(resource: Resource): void {
    const { records } = this.inputs.reconciled;
    const { address, declaration } = resource;
    const current = records.current(address);
    if (current && current.phase !== 'creating') return;
    const { wayBack } = this.inputs;
    const candidates = [...(wayBack ? movedTo(address, wayBack, records) : []), ...formerAddresses(resource)];
    // An owner that has vanished may leave parts behind. They move too, and the owner is created again with them.
    const hasData = (owner: string) => records.partsOf(owner).some((part) => isCurrent(part) && !awaitsOwner(part));
    const from =
      candidates.find((old) => records.current(old)?.kind === declaration.kind) ??
      candidates.find((old) => !records.current(old) && hasData(old) && !hasData(address));
    if (from === undefined) return;
    // A run from before `moved_from` was added may have begun to make the resource anew.
    const begun = [...records.at(address), ...records.partsOf(address)].filter(isCurrent);
    records.apply({ put: [...begun.map(withdraw), ...movedRecords(records, from, address)] });
    this.moves.set(address, from);
  }
}
