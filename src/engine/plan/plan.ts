import { isWithin } from '../../model/address.ts';
import { type Diagnostic, type Diagnostics, toDiagnostic } from '../../model/diagnostic.ts';
import { messageOf } from '../../util/errors.ts';
import { groupBy } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { reportDoubleClaims } from '../desired/claims.ts';
import type { Project } from '../desired/project.ts';
import type { ResourceValues } from '../desired/resource-values.ts';
import { recordedEvaluation, type Session } from '../desired/session.ts';
import { Providers } from '../providers/providers.ts';
import { type Reconciled, reconcileRecords } from '../records/reconcile-records.ts';
import type { RecordIndex } from '../records/record-index.ts';
import { type Change, changesOf } from './changes.ts';
import type { Decision } from './decide.ts';
import { Adopter, type AdoptionRequest } from './imports/adopter.ts';
import { checkImports, finishImports } from './imports/import-keys.ts';
import { checkLookups } from './lookups.ts';
import { withHiddenOrder } from './order/hidden-order.ts';
import { type Operation, orderOperations } from './order/operations.ts';
import { addRollingOrder } from './order/rolling.ts';
import { type PlannedOutput, Planner } from './planner.ts';
import { preflight } from './preflight.ts';
import { type Removal, removalOf, removalsFor } from './removals.ts';
import { exclude, keepOnly, leaveOut } from './select.ts';

export interface PlanOptions {
  readonly destroy?: boolean;
  readonly keepProtected?: boolean;
  readonly target?: readonly string[];
  readonly exclude?: readonly string[];
  readonly replace?: readonly string[];
}

export interface Plan {
  readonly destroy: boolean;
  readonly changes: readonly Change[];
  readonly operations: readonly Operation[];
  readonly decisions: ReadonlyMap<string, Decision>;
  readonly valuesByAddress: ReadonlyMap<string, ResourceValues>;
  readonly outputs: ReadonlyMap<string, PlannedOutput>;
  readonly reconciled: Reconciled;
  /** Warnings, and an error for each host that could not be asked. Its resources are left out of the plan. */
  readonly diagnostics: readonly Diagnostic[];
}

/** Checks a manifest with no host, no state and perhaps no values. Gives its graph, or throws all its mistakes. */
export function validate(strict: Project): ReadonlyMap<string, Decision> {
  const project = { ...strict, lenient: true };
  const { catalog, diagnostics } = project;
  const reconciled = reconcileRecords([], 0);
  const providers = new Providers(recordedEvaluation(project, reconciled.records), catalog, diagnostics);
  const planner = new Planner({ project, providers, reconciled, replace: [] });
  planner.run();
  const decisions = finishDecisions(planner, diagnostics);
  orderOperations({ decisions, removals: new Map(), records: reconciled.records, catalog, diagnostics });
  diagnostics.throwIfFailed();
  return decisions;
}

function finishDecisions(planner: Planner, diagnostics: Diagnostics): Map<string, Decision> {
  reportDoubleClaims(
    [...planner.decisions.values()].map(({ desired }) => desired),
    diagnostics,
  );
  diagnostics.throwIfFailed();
  return withHiddenOrder(planner.decisions);
}

/** Destroy needs no variable values, so the manifest's flags count where they can be worked out. */
function destroyAll(session: Session, records: RecordIndex): Map<string, Removal> {
  const flags = session.declaredLifecycles();
  const objects = records.all().filter(({ phase }) => phase !== 'abandoned');
  return new Map(
    objects.map((object) => [
      object.key,
      removalOf(object, session.project.catalog, flags.get(object.owner ?? object.address)),
    ]),
  );
}

function checkScopes(options: PlanOptions, addresses: readonly string[], diagnostics: Diagnostics): void {
  for (const flag of ['target', 'exclude', 'replace'] as const) {
    for (const scope of options[flag] ?? []) {
      if (addresses.some((address) => isWithin(address, scope))) continue;
      diagnostics.error(`--${flag} ${scope} matches no resource`, undefined, suggest(scope, addresses));
    }
  }
}

function isProtected(operation: Operation): boolean {
  return operation.type === 'remove' && operation.removal?.protected === true;
}

function refuseProtected(
  operations: readonly Operation[],
  decisions: ReadonlyMap<string, Decision>,
  options: PlanOptions,
  diagnostics: Diagnostics,
): void {
  for (const operation of operations.filter(isProtected)) {
    const { address } = operation;
    const decision = decisions.get(address);
    const fate = decision ? `replaced (${decision.reason})` : 'deleted';
    const remedy = options.destroy
      ? 'Use "destroy --keep-protected" to remove the rest, or set lifecycle.protect to false.'
      : 'To allow it, declare the resource with lifecycle.protect set to false, and apply that.';
    const begun = operation.type === 'remove' && operation.removal?.object.deleting;
    const advice = begun ? `"vmctl untaint '${address}'" keeps it. ${remedy}` : remedy;
    diagnostics.error(`it is protected, but would be ${fate}`, decision?.desired.placeOf([]), advice, address);
  }
}

/** One error for each cause, however many resources it holds up. */
function reportUnreachable(failures: ReadonlyMap<Operation, unknown>): Diagnostic[] {
  return [...groupBy(failures, ([, error]) => messageOf(error)).values()].map((group) => {
    const addresses = [...new Set(group.map(([{ address }]) => address))];
    const more = addresses.length > 3 ? ` and ${addresses.length - 3} more` : '';
    return toDiagnostic(group[0]?.[1], addresses.slice(0, 3).join(', ') + more);
  });
}

/** Reads the hosts, and decides on each resource. */
export async function decideAll(session: Session, options: PlanOptions, request: AdoptionRequest) {
  const { project, providers, hosts, deferredReads } = session;
  // No host is asked about a broken manifest, but the rest of it is checked.
  if (project.diagnostics.all().some(({ severity }) => severity === 'error')) validate(project);

  const found = await session.reconcileRecords();
  const reconciled = { ...found, presenceByKey: new Map(found.presenceByKey) };
  const adopter = new Adopter(session, reconciled, request);
  const outside = { deferredReads, hosts, signal: hosts.environment.signal };
  const planner = new Planner({ project, providers, reconciled, adopter, replace: options.replace ?? [], outside });
  if (!options.destroy) await deferredReads.resolve(() => planner.run());
  return { reconciled, adopter, planner, decisions: finishDecisions(planner, project.diagnostics) };
}

/** Reads the hosts and works out the changes. Writes nothing anywhere. */
export async function makePlan(session: Session, options: PlanOptions): Promise<Plan> {
  const { catalog, diagnostics } = session.project;
  const { hosts, snapshot } = session;
  const { lineage, objects } = snapshot;
  const { reconciled, adopter, planner, decisions } = await decideAll(session, options, { by: 'key' });
  const { records, presenceByKey } = reconciled;
  checkImports(adopter, decisions, lineage, diagnostics);
  const removals = options.destroy ? destroyAll(session, records) : removalsFor(records, decisions, catalog);
  checkScopes(
    options,
    [...new Set([...planner.valuesByAddress.keys(), ...objects.map(({ address }) => address)])],
    diagnostics,
  );

  const all = orderOperations({ decisions, removals, records, catalog, diagnostics });
  let operations = keepOnly(exclude(all, options.exclude ?? []), options.target ?? []);
  if (options.keepProtected) operations = leaveOut(operations, operations.filter(isProtected));

  const failures = new Map<Operation, unknown>();
  for (const operation of operations) {
    const object = operation.type === 'remove' ? operation.removal?.object : operation.decision.prior;
    const presence = presenceByKey.get(object?.key ?? '');
    if (presence?.state === 'failed') failures.set(operation, presence.error);
    if (presence?.state === 'hidden') {
      const message = `it could not be compared with the host: ${presence.why}`;
      diagnostics.add({ severity: 'warning', message, address: operation.address });
    }
  }
  operations = leaveOut(operations, [...failures.keys()]);
  refuseProtected(operations, decisions, options, diagnostics);
  checkLookups(
    planner.lookups.values(),
    { operations, valuesByAddress: planner.valuesByAddress, decisions },
    diagnostics,
  );
  diagnostics.throwIfFailed();
  const unanswered = await preflight(operations, { catalog, hosts, records, lineage, diagnostics });
  operations = leaveOut(operations, [...unanswered.keys()]);
  addRollingOrder(operations, diagnostics);
  finishImports(adopter, operations, records);
  diagnostics.throwIfFailed();

  return {
    destroy: options.destroy === true,
    changes: changesOf(operations, planner.moves, decisions),
    operations,
    decisions,
    valuesByAddress: planner.valuesByAddress,
    outputs: planner.outputs,
    reconciled,
    diagnostics: [...diagnostics.all(), ...reportUnreachable(new Map([...failures, ...unanswered]))],
  };
}
