import type { Diagnostic, Diagnostics } from '../../model/diagnostic.ts';
import type { StoredObject } from '../../state/records.ts';
import { reportDoubleClaims } from '../desired/claims.ts';
import type { Project } from '../desired/project.ts';
import { futureValues, type ResourceValues } from '../desired/resource-values.ts';
import { recordedEvaluation, type Session } from '../desired/session.ts';
import { Providers } from '../providers/providers.ts';
import { isPin } from '../records/lookup-pins.ts';
import { limitTakeovers, type Reconciled, reconcileRecords } from '../records/reconcile-records.ts';
import { type Change, changesOf, takeoverWarnings } from './changes.ts';
import { hasChecks, lateCheckNotices, runChecks, type Trial, trialsOf } from './checks/checks.ts';
import { subjectsOf } from './checks/subject.ts';
import type { Decision } from './decide.ts';
import type { ExtrasByKey } from './extras.ts';
import { Adopter, type AdoptionRequest } from './imports/adopter.ts';
import { checkImports, checkNotDeclaredTwice, finishImports } from './imports/import-keys.ts';
import { withIndirectRestarts } from './indirect-restarts.ts';
import { checkLookups, recordPins } from './lookups.ts';
import { refuseDataLoss } from './moves/refuse-loss.ts';
import { foreseeSources } from './moves/sources.ts';
import { withHiddenOrder } from './order/hidden-order.ts';
import type { Operation } from './order/operations.ts';
import { orderOperations } from './order/order.ts';
import { reportUnpreparedDeletes } from './order/preparations.ts';
import { addRollingOrder } from './order/rolling.ts';
import { deleteSharedObjectsAfterUsers } from './order/shared-objects.ts';
import { type OutputChange, outputChanges } from './output-changes.ts';
import { type PlannedOutput, Planner } from './planner.ts';
import { preflight } from './preflight.ts';
import { refuseProtected, refuseUnasked } from './protection.ts';
import { providerScopes, skipExcludedHosts, withProvidersExpanded } from './provider-scopes.ts';
import { undoRevival } from './revival.ts';
import { checkSelection, isSelected, leaveOut, type Selection, select } from './select.ts';
import { Stops } from './stops.ts';
import type { RestoreRequest } from './trash/candidates.ts';
import { expiryNotices, expiryOperations } from './trash/expiry.ts';
import { planRemovals } from './trash/plan-removals.ts';
import { firstRunNotices, keepTimeOf, refuseUndoOnUnready } from './trash/setting.ts';
import { asBeforeTheRun, shortfalls, targetsOf, type WayBack } from './trash/way-back.ts';
import { findUnreachable, reportUnreachable } from './unreachable.ts';

export interface PlanOptions extends Selection, RestoreRequest {
  readonly destroy?: boolean;
  /** From a saved plan, by address: the ids that its pinned lookups chose. */
  readonly chosen?: Readonly<Record<string, string>>;
}

export interface Plan {
  readonly destroy: boolean;
  readonly changes: readonly Change[];
  readonly operations: readonly Operation[];
  /** The deletes of what has expired in the trash. They run first, and are not among the changes. */
  readonly expiry: readonly Operation[];
  /** For how long what it removes is kept. Undefined if `undo` is off. */
  readonly keepMs?: number;
  /** Set if it undoes a run. */
  readonly wayBack?: WayBack;
  readonly extras: ExtrasByKey;
  /** The keys of the parts whose delete loses nothing, since their machine never wrote to them. */
  readonly blank: ReadonlySet<string>;
  readonly decisions: ReadonlyMap<string, Decision>;
  /** By address, for resources, owned parts and lookups. */
  readonly values: ReadonlyMap<string, ResourceValues>;
  readonly outputs: ReadonlyMap<string, PlannedOutput>;
  readonly outputChanges: readonly OutputChange[];
  readonly reconciled: Reconciled;
  /** The checks that need a value which only the apply gives. */
  readonly lateChecks?: readonly Trial[];
  /** Warnings, and an error for each host that could not be asked. Its resources are left out of the plan. */
  readonly diagnostics: readonly Diagnostic[];
}

/** Checks a manifest without a host, a state or variable values. Returns its decisions, or throws all its errors. */
export function validate(strict: Project): ReadonlyMap<string, Decision> {
  const project = { ...strict, lenient: true };
  const { catalog, diagnostics } = project;
  const reconciled = reconcileRecords([], 0);
  const evaluation = recordedEvaluation(project, reconciled.records);
  const providers = new Providers(evaluation, catalog, diagnostics);
  const planner = new Planner({ project, providers, reconciled, replace: [] });
  planner.run();
  const decisions = finishDecisions(planner, keepTimeOf(evaluation, diagnostics), diagnostics);
  const operations = orderOperations({
    decisions,
    removals: new Map(),
    records: reconciled.records,
    catalog,
    diagnostics,
  });
  checkPlan(project, planner, { operations, changes: [] }, 'values');
  diagnostics.throwIfFailed();
  return decisions;
}

function finishDecisions(
  planner: Planner,
  keepMs: number | undefined,
  diagnostics: Diagnostics,
): Map<string, Decision> {
  const all = [...planner.decisions.values()].map(({ desired }) => desired);
  reportDoubleClaims(all, diagnostics);
  if (keepMs === undefined) refuseUndoOnUnready(all, diagnostics);
  diagnostics.throwIfFailed();
  return withHiddenOrder(planner.decisions);
}

/** Returns the checks that must wait until apply. */
function checkPlan(
  project: Project,
  { evaluation, values }: Planner,
  planned: Pick<Plan, 'operations' | 'changes'>,
  only?: Parameters<typeof trialsOf>[3],
): Trial[] {
  if (!hasChecks(project)) return [];
  const trials = trialsOf(project, evaluation, subjectsOf(planned, project.catalog), only);
  return runChecks(trials, { evaluation, valuesAt: (address) => values.get(address) }, project.diagnostics);
}

function storedPins({ snapshot }: Session): Map<string, StoredObject> {
  return new Map(snapshot.objects.filter(isPin).map((pin) => [pin.address, pin]));
}

/** Reads the hosts, and decides on each resource. */
export async function decideAll(session: Session, options: PlanOptions, request: AdoptionRequest) {
  const { project, providers, hosts, deferredReads } = session;
  // If the manifest has errors, `validate` throws them with any others that it finds, before a host is contacted.
  if (project.diagnostics.all().some(({ severity }) => severity === 'error')) validate(project);

  const { wayBack, restore } = options;
  const found = await session.reconcileRecords(wayBack?.forgotten);
  const reconciled = { ...found, presenceByKey: new Map(found.presenceByKey) };
  const adopter = new Adopter(session, reconciled, request);
  const stops = new Stops(reconciled, session.snapshot.objects);
  const outside = { deferredReads, hosts, signal: hosts.environment.signal };
  const onRead = (address: string, name: string) => session.readByExpressions.add(`${address}.${name}`);
  const planner = new Planner({
    project,
    providers,
    reconciled,
    adopter,
    stops,
    replace: options.replace ?? [],
    pins: storedPins(session),
    chosen: options.chosen,
    restore,
    wayBack,
    outside,
    onRead,
  });
  if (!options.destroy) await deferredReads.resolve(() => planner.run());
  if (adopter.adopted.size > 0) hosts.setRecords(reconciled.records.all(), session.snapshot.lineage);
  checkNotDeclaredTwice(planner.decisions, reconciled.records, project);
  const keepMs = wayBack?.keepMs ?? keepTimeOf(session.recorded, project.diagnostics);
  const declared = finishDecisions(planner, keepMs, project.diagnostics);
  const decisions = wayBack ? asBeforeTheRun(declared, wayBack) : declared;
  for (const [address, decision] of wayBack ? declared : []) {
    if (decisions.has(address)) continue;
    undoRevival(decision, reconciled.records);
    planner.values.set(address, futureValues(decision.desired.kind, address));
  }
  return { reconciled, adopter, stops, planner, decisions, keepMs };
}

/** Reads the hosts and works out the changes. Writes nothing anywhere. */
export async function makePlan(session: Session, given: PlanOptions): Promise<Plan> {
  const { hosts, snapshot } = session;
  const { catalog, diagnostics } = session.project;
  const { lineage } = snapshot;
  const destroy = given.destroy === true;

  const { wayBack } = given;
  skipExcludedHosts(session, given);
  const { reconciled, adopter, stops, planner, keepMs, ...direct } = await decideAll(session, given, { by: 'key' });
  const decisions = withIndirectRestarts(direct.decisions, reconciled, catalog, diagnostics);
  const placed = [
    ...[...decisions.values()].map(({ desired }) => desired),
    ...planner.lookups.values(),
    ...snapshot.objects,
  ];
  const options = wayBack
    ? { ...given, target: targetsOf(wayBack, decisions) }
    : withProvidersExpanded(given, session, placed);
  const { records } = reconciled;
  const { values, outputs } = planner;
  checkImports(adopter, decisions, lineage, diagnostics);
  const spareKeys = foreseeSources(decisions, reconciled, snapshot.serial);
  const { removals, expired } = await planRemovals(session, options, { reconciled, decisions, keepMs }, spareKeys);
  const addresses = new Set([...values.keys(), ...snapshot.objects.map(({ address }) => address)]);
  if (!wayBack) checkSelection(options, [...addresses], diagnostics, undefined, providerScopes(session, placed));
  const selected = select(
    orderOperations({ decisions, removals, records, catalog, diagnostics, spareKeys, unordered: wayBack?.unordered }),
    options,
  );

  const unreachable = findUnreachable(selected, reconciled, diagnostics);
  const feasible = leaveOut(selected, [...unreachable.keys()]);
  refuseProtected(feasible, decisions, destroy, diagnostics);
  if (!wayBack)
    refuseDataLoss(feasible, { decisions, reconciled, catalog, replace: options.replace ?? [], diagnostics });
  if (!wayBack) refuseUnasked(feasible, planner.scopesWithoutResources, diagnostics);
  checkLookups(planner.lookups.values(), { operations: feasible, values, decisions }, diagnostics);
  diagnostics.throwIfFailed();

  const { unchecked, extras, blank } = await preflight(feasible, { catalog, hosts, reconciled, lineage, diagnostics });
  const operations = leaveOut(feasible, [...unchecked.keys()]);
  deleteSharedObjectsAfterUsers(operations, reconciled);
  if (!wayBack?.unordered) addRollingOrder(operations, diagnostics);
  reportUnpreparedDeletes(operations, diagnostics);
  finishImports(adopter, operations, records);
  const planned = new Set(operations.flatMap(({ type, address }) => (type === 'put' ? address : [])));
  for (const [address, decision] of decisions) if (!planned.has(address)) undoRevival(decision, records);
  diagnostics.throwIfFailed();

  const covered = limitTakeovers(
    reconciled,
    (address) => planned.has(address) || (isSelected(address, options) && !decisions.has(address)),
  );
  const changes = [
    ...recordPins(storedPins(session), { operations, values }, options, records),
    ...changesOf({ operations, decisions, extras, blank, reconciled: covered }, planner.moves),
  ];
  records.apply({ remove: [...spareKeys.values()] });
  const lateChecks = checkPlan(
    session.project,
    planner,
    { operations, changes },
    wayBack ? 'policy on changes' : destroy ? 'changes' : undefined,
  );
  diagnostics.throwIfFailed();
  return {
    destroy,
    changes,
    operations,
    expiry: expiryOperations(expired, records, catalog),
    keepMs,
    wayBack,
    extras,
    blank,
    decisions,
    values,
    outputs,
    outputChanges: destroy || wayBack ? [] : outputChanges(session, outputs, changes.length > 0),
    reconciled: covered,
    lateChecks,
    diagnostics: [
      ...diagnostics.all(),
      ...lateCheckNotices(lateChecks),
      ...stops.finish(decisions, (address) => planned.has(address)),
      ...(wayBack ? shortfalls(decisions, wayBack, records) : []),
      ...(keepMs !== undefined && !destroy && !wayBack ? firstRunNotices(changes, snapshot.undoLog) : []),
      ...expiryNotices(expired),
      ...takeoverWarnings(covered),
      ...reportUnreachable(new Map([...unreachable, ...unchecked])),
    ],
  };
}
