import type { Evaluation, Resource } from '../../manifest/eval/evaluation.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import { isCurrent, type Snapshot, type StoredObject } from '../../state/records.ts';
import type { Catalog } from '../providers/catalog.ts';
import { Hosts, type RunEnvironment } from '../providers/hosts.ts';
import { Providers } from '../providers/providers.ts';
import { followMovedByHand } from '../records/moved-by-hand.ts';
import { settleMoves } from '../records/moves.ts';
import { type Reconciled, reconcileRecords } from '../records/reconcile-records.ts';
import { RecordIndex } from '../records/record-index.ts';
import { type RefreshContext, type RefreshedRecord, refresh } from '../records/refresh.ts';
import { isOnlyInState } from '../records/tombstones.ts';
import { lifecycleOf } from './decode-keys.ts';
import { DeferredReads } from './deferred-reads.ts';
import type { Lifecycle } from './lifecycle.ts';
import { formerAddresses } from './moves.ts';
import type { Project } from './project.ts';
import { futureValues, recordedValues } from './resource-values.ts';
import { evaluateWith } from './scope.ts';

/** The attributes of a resource that has no record are unknown. */
export function recordedValuesOf(catalog: Catalog, records: RecordIndex, { address, declaration }: Resource) {
  const kind = catalog.kind(declaration.kind);
  const record = records.current(address);
  return record?.kind === kind.meta.name ? recordedValues(kind, record) : futureValues(kind, address);
}

/** Evaluates the manifest against `records`. */
export function recordedEvaluation(project: Project, records: RecordIndex): Evaluation {
  return evaluateWith(project, project.catalog, (resource) => recordedValuesOf(project.catalog, records, resource));
}

/** A project, a snapshot of its state and the open connections, for the length of one command. */
export class Session {
  readonly providers: Providers;
  readonly hosts: Hosts;
  readonly deferredReads = new DeferredReads();
  /** Each field and attribute that the plan's expressions read, as `ADDRESS.NAME`. */
  readonly readByExpressions = new Set<string>();
  /**
   * The manifest evaluated against the stored records. Providers use it, because they are needed before any host is
   * read.
   */
  readonly recorded: Evaluation;

  constructor(
    readonly project: Project,
    readonly snapshot: Snapshot,
    environment: RunEnvironment,
  ) {
    this.recorded = recordedEvaluation(project, new RecordIndex(snapshot.objects));
    this.providers = new Providers(this.recorded, project.catalog, project.diagnostics);
    this.hosts = new Hosts(project.catalog, this.providers, environment);
  }

  get refreshContext(): RefreshContext {
    const { project, providers, hosts, snapshot } = this;
    return { catalog: project.catalog, providers, hosts, lineage: snapshot.lineage };
  }

  /** Asks the hosts about every record, and about `more`, and corrects the records by the answers. */
  async reconcileRecords(more: readonly StoredObject[] = []): Promise<Reconciled> {
    const { hosts, snapshot, refreshContext: context } = this;
    const { catalog } = this.project;
    const stored = [...snapshot.objects, ...more];
    await catalog.load(stored.map(({ connection }) => connection.driver));
    const upgraded = stored.filter((record) => !isOnlyInState(record)).map((record) => catalog.upgrade(record));
    hosts.setRecords(upgraded, snapshot.lineage);
    const { records, inDoubt } = await settleMoves(upgraded, context);
    hosts.setRecords(records, snapshot.lineage);
    const refreshed = (await refresh(records, context)).map(
      (one): RefreshedRecord =>
        inDoubt.has(one.record.key)
          ? { ...one, presence: { state: 'failed', error: inDoubt.get(one.record.key) } }
          : one,
    );
    const reconciled = reconcileRecords(await followMovedByHand(refreshed, context), Date.now());
    hosts.setRecords(reconciled.records.all(), snapshot.lineage);
    return reconciled;
  }

  /**
   * The lifecycles that can be evaluated, by address. For commands that do not require variable values, such as
   * destroy.
   */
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
