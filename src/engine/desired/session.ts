import type { Evaluation } from '../../manifest/eval/evaluation.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import { isCurrent, type Snapshot } from '../../state/records.ts';
import { isTombstone } from '../plan/imports/records.ts';
import { Hosts, type Surroundings } from '../providers/hosts.ts';
import { Providers } from '../providers/providers.ts';
import { type Settled, settle } from '../records/reconcile-records.ts';
import { Ledger } from '../records/record-index.ts';
import { refresh } from '../records/refresh.ts';
import { Answers } from './deferred-reads.ts';
import { lifecycleOf } from './describe.ts';
import type { Lifecycle } from './lifecycle.ts';
import { formerAddresses } from './moves.ts';
import type { Project } from './project.ts';
import { futureOutcome, recordedOutcome } from './resource-values.ts';
import { evaluateWith } from './scope.ts';

export function recordedEvaluation(project: Project, ledger: Ledger): Evaluation {
  return evaluateWith(project, project.catalog, ({ address, declaration }) => {
    const kind = project.catalog.kind(declaration.kind);
    const object = ledger.current(address);
    return object?.kind === kind.name ? recordedOutcome(kind, object) : futureOutcome(kind, address);
  });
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

  /** Asks the hosts about every record. */
  async settle(): Promise<Settled> {
    const { providers, hosts, snapshot } = this;
    const { catalog } = this.project;
    await catalog.load(snapshot.objects.map(({ connection }) => connection.driver));
    const objects = snapshot.objects.filter((object) => !isTombstone(object)).map((object) => catalog.upgrade(object));
    return settle(await refresh(objects, { catalog, providers, hosts, lineage: snapshot.lineage }), Date.now());
  }

  /** By address, for commands that need no variable values: those that can be worked out without them. */
  declaredLifecycles(): Map<string, Lifecycle> {
    const lifecycles = new Map<string, Lifecycle>();
    const recorded = new Set(this.snapshot.objects.filter(isCurrent).map(({ address }) => address));
    const ignored = new Diagnostics();
    for (const resource of this.recorded.root.resources(undefined, (work) => ignored.attempt(work))) {
      const lifecycle = ignored.attempt(() => lifecycleOf(resource, this.project.diagnostics));
      if (!lifecycle) continue;
      lifecycles.set(resource.address, lifecycle);
      // A move that has not been applied leaves the record at its old address.
      const former = recorded.has(resource.address) ? [] : ignored.attempt(() => formerAddresses(resource));
      for (const address of former ?? []) if (!lifecycles.has(address)) lifecycles.set(address, lifecycle);
    }
    return lifecycles;
  }

  close(): Promise<void> {
    return this.hosts.close();
  }
}
