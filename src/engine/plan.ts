import { isWithin } from '../manifest/address.ts';
import { type Diagnostic, Diagnostics, toDiagnostic } from '../manifest/diagnostic.ts';
import type { Evaluation } from '../manifest/evaluation.ts';
import type { Snapshot } from '../state/records.ts';
import { messageOf } from '../support/errors.ts';
import { groupBy } from '../support/json.ts';
import { suggest } from '../support/suggest.ts';
import { Answers } from './answers.ts';
import { type Change, changesOf } from './changes.ts';
import { reportDoubleClaims } from './claims.ts';
import type { Decision } from './decide.ts';
import { lifecycleOf } from './describe.ts';
import { withHiddenOrder } from './hidden-order.ts';
import { Hosts, type Surroundings } from './hosts.ts';
import { Ledger } from './ledger.ts';
import { type Operation, orderOperations } from './operations.ts';
import { futureOutcome, type Outcome, recordedOutcome } from './outcome.ts';
import { type PlannedOutput, Planner } from './planner.ts';
import { preflight } from './preflight.ts';
import type { Project } from './project.ts';
import { Providers } from './providers.ts';
import { refresh } from './refresh.ts';
import { type Flags, type Removal, removalOf, removalsFor } from './removals.ts';
import { exclude, keepOnly, leaveOut } from './select.ts';
import { type Settled, settle } from './settle.ts';
import { evaluateWith } from './world.ts';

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
  readonly outcomes: ReadonlyMap<string, Outcome>;
  readonly outputs: ReadonlyMap<string, PlannedOutput>;
  readonly settled: Settled;
  /** Warnings, and an error for each host that could not be asked. Its resources are left out of the plan. */
  readonly diagnostics: readonly Diagnostic[];
}

/** A project, a state and the connections between them, from plan to the end of apply. */
export class Session {
  readonly providers: Providers;
  readonly hosts: Hosts;
  readonly answers = new Answers();
  /** The manifest against the state as it was recorded. Connections must be known before any host is asked. */
  readonly recorded: Evaluation;

  constructor(
    readonly project: Project,
    readonly snapshot: Snapshot,
    surroundings: Surroundings,
  ) {
    this.recorded = recordedEvaluation(project, new Ledger(snapshot.objects));
    this.providers = new Providers(this.recorded, project.catalog, project.diagnostics);
    this.hosts = new Hosts(project.catalog, this.providers, surroundings);
  }

  close(): Promise<void> {
    return this.hosts.close();
  }
}

function recordedEvaluation(project: Project, ledger: Ledger): Evaluation {
  return evaluateWith(project, project.catalog, ({ address, declaration }) => {
    const kind = project.catalog.kind(declaration.kind);
    const object = ledger.current(address);
    return object?.kind === kind.name ? recordedOutcome(kind, object) : futureOutcome(kind, address);
  });
}

/** Checks a manifest with no host, no state and perhaps no values. Gives its graph, or throws all its mistakes. */
export function validate(strict: Project): ReadonlyMap<string, Decision> {
  const project = { ...strict, lenient: true };
  const { catalog, diagnostics } = project;
  const settled = settle([], 0);
  const providers = new Providers(recordedEvaluation(project, settled.ledger), catalog, diagnostics);
  const planner = new Planner({ project, providers, settled, replace: [] });
  planner.run();
  const decisions = finishDecisions(planner, diagnostics);
  orderOperations({ decisions, removals: new Map(), ledger: settled.ledger, catalog, diagnostics });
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
function destroyAll({ recorded, project }: Session, ledger: Ledger): Map<string, Removal> {
  const flags = new Map<string, Flags>();
  const ignored = new Diagnostics();
  for (const resource of recorded.root.resources(undefined, (work) => ignored.attempt(work))) {
    const lifecycle = ignored.attempt(() => lifecycleOf(resource, project.diagnostics));
    if (lifecycle) flags.set(resource.address, lifecycle);
  }
  const objects = ledger.all().filter(({ phase }) => phase !== 'abandoned');
  return new Map(
    objects.map((object) => [
      object.key,
      removalOf(object, project.catalog, flags.get(object.owner ?? object.address)),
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
  for (const { address } of operations.filter(isProtected)) {
    const decision = decisions.get(address);
    const fate = decision ? `replaced (${decision.reason})` : 'deleted';
    const remedy = options.destroy
      ? 'Use "destroy --keep-protected" to remove the rest, or set lifecycle.protect to false.'
      : 'To allow it, declare the resource with lifecycle.protect set to false, and apply that.';
    diagnostics.error(`it is protected, but would be ${fate}`, decision?.desired.placeOf([]), remedy, address);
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

/** Reads the hosts and works out the changes. Writes nothing anywhere. */
export async function makePlan(session: Session, options: PlanOptions): Promise<Plan> {
  const { project, snapshot, providers, hosts, answers } = session;
  const { catalog, diagnostics } = project;
  const { lineage } = snapshot;
  // No host is asked about a broken manifest, but the rest of it is checked.
  if (diagnostics.all().some(({ severity }) => severity === 'error')) validate(project);

  await catalog.load(snapshot.objects.map(({ connection }) => connection.driver));
  const objects = snapshot.objects.map((object) => catalog.upgrade(object));
  const settled = settle(await refresh(objects, { catalog, providers, hosts, lineage }), Date.now());
  const { ledger, sightings } = settled;

  const outside = { answers, hosts, signal: hosts.surroundings.signal };
  const planner = new Planner({ project, providers, settled, replace: options.replace ?? [], outside });
  if (!options.destroy) await answers.resolve(() => planner.run());
  const decisions = finishDecisions(planner, diagnostics);
  const removals = options.destroy ? destroyAll(session, ledger) : removalsFor(ledger, decisions, catalog);
  checkScopes(
    options,
    [...new Set([...planner.outcomes.keys(), ...objects.map(({ address }) => address)])],
    diagnostics,
  );

  const all = orderOperations({ decisions, removals, ledger, catalog, diagnostics });
  let operations = keepOnly(exclude(all, options.exclude ?? []), options.target ?? []);
  if (options.keepProtected) operations = leaveOut(operations, operations.filter(isProtected));
  refuseProtected(operations, decisions, options, diagnostics);

  const failures = new Map<Operation, unknown>();
  for (const operation of operations) {
    const object = operation.type === 'remove' ? operation.removal?.object : operation.decision.prior;
    const sighting = sightings.get(object?.key ?? '');
    if (sighting?.state === 'failed') failures.set(operation, sighting.error);
    if (sighting?.state === 'hidden') {
      const message = `it could not be compared with the host: ${sighting.why}`;
      diagnostics.add({ severity: 'warning', message, address: operation.address });
    }
  }
  operations = leaveOut(operations, [...failures.keys()]);
  diagnostics.throwIfFailed();
  const unanswered = await preflight(operations, { catalog, hosts, ledger, lineage, diagnostics });
  operations = leaveOut(operations, [...unanswered.keys()]);
  diagnostics.throwIfFailed();

  return {
    destroy: options.destroy === true,
    changes: changesOf(operations, planner.moves, decisions),
    operations,
    decisions,
    outcomes: planner.outcomes,
    outputs: planner.outputs,
    settled,
    diagnostics: [...diagnostics.all(), ...reportUnreachable(new Map([...failures, ...unanswered]))],
  };
}
