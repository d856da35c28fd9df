import type { Diagnostics, Problem } from '../../model/diagnostic.ts';
import type { Client, HostContext } from '../../sdk/index.ts';
import type { Connection, StoredObject } from '../../state/records.ts';
import { Interrupted } from '../../util/errors.ts';
import { cached } from '../../util/json.ts';
import { Semaphore } from '../../util/semaphore.ts';
import { asPlanned } from '../desired/expand.ts';
import type { Catalog } from '../providers/catalog.ts';
import { type Hosts, track } from '../providers/hosts.ts';
import { hostOf, sameHost } from '../providers/providers.ts';
import type { RecordIndex } from '../records/record-index.ts';
import { READS_IN_FLIGHT } from '../records/refresh.ts';
import type { Decision } from './decide.ts';
import type { Operation } from './order/operations.ts';

export interface Preflight {
  readonly catalog: Catalog;
  readonly hosts: Hosts;
  readonly records: RecordIndex;
  readonly lineage: string;
  readonly diagnostics: Diagnostics;
}

/** Asks the hosts whether the planned work can be done. Gives the operations whose host could not say, with why. */
export async function preflight(
  operations: readonly Operation[],
  context: Preflight,
): Promise<Map<Operation, unknown>> {
  const { catalog, hosts, records, lineage, diagnostics } = context;
  const removals = operations.flatMap((operation) => (operation.type === 'remove' && operation.removal) || []);
  const forgotten = new Set(removals.filter(({ action }) => action === 'forget').map(({ object }) => object.key));
  const leavingByHost = new Map<string, Set<string>>();
  const leaving = (connection: Connection) => cached(leavingByHost, hostOf(connection), () => new Set<string>());
  for (const { object, action } of removals)
    if (action === 'delete' && object.id) leaving(object.connection).add(object.id);

  const findNamesakes = async (host: HostContext<Client>, { desired }: Decision) => {
    const { kind, spec, connection, address } = desired;
    if (typeof spec.name !== 'string') return;
    for (const { id, values, mark } of (await kind.read.search?.(host, spec.name, asPlanned(spec))) ?? []) {
      const tracking = records.withId(kind.meta.name, id).filter((object) => sameHost(object.connection, connection));
      if (values.name !== spec.name || tracking.some(({ key }) => !forgotten.has(key))) continue;
      const whose =
        tracking.length > 0
          ? 'lifecycle.retain keeps it'
          : mark && mark.state !== lineage
            ? 'another vmctl state made it'
            : 'this state does not track it';
      diagnostics.add({
        severity: kind.meta.namesRepeat ? 'warning' : 'error',
        message: `a ${kind.meta.name} named "${spec.name}" already exists (${id}), and ${whose}`,
        remedy:
          mark && mark.state !== lineage
            ? 'It is left untouched. Choose another name. If that state is lost, run "vmctl state recover".'
            : `It is left untouched. Choose another name, refer to it by name, or take it over with "import: ${id}".`,
        place: desired.placeOf(['name']),
        address,
      });
    }
  };

  const reporters = (address: string, decision?: Decision) => {
    const report = (severity: 'error' | 'warning') => (problem: Problem) =>
      diagnostics.add({
        severity,
        address,
        message: problem.message,
        remedy: problem.remedy,
        place: decision?.desired.placeOf(problem.path),
      });
    return { refuse: report('error'), warn: report('warning') };
  };

  const checkPut = async (decision: Decision) => {
    const { desired, action, prior, changes } = decision;
    if (action === 'keep') return;
    const host = await hosts.context(desired.connection, true);
    const fresh = action === 'create' || action === 'replace';
    const changed = (...fields: (string | number)[]) =>
      fresh || changes.some(({ path }) => fields.includes(path[0] ?? ''));
    if (changed('name')) await findNamesakes(host, decision);
    await desired.kind.read.check?.({
      ...host,
      ...reporters(desired.address, decision),
      action: action === 'resume' ? 'update' : action,
      spec: asPlanned(desired.spec),
      object:
        prior?.kind === desired.kind.meta.name && sameHost(prior.connection, desired.connection)
          ? track(prior, lineage)
          : undefined,
      leaving: leaving(desired.connection),
      changed,
    });
  };

  const checkDelete = async (object: StoredObject) => {
    const kind = catalog.kind(object.kind);
    if (!kind.read.check) return;
    await kind.read.check({
      ...(await hosts.context(object.connection, true)),
      ...reporters(object.address),
      action: 'delete',
      spec: asPlanned(object.spec),
      object: track(object, lineage),
      leaving: leaving(object.connection),
      changed: () => false,
    });
  };

  const unanswered = new Map<Operation, unknown>();
  const reads = new Semaphore(READS_IN_FLIGHT);
  const check = async (operation: Operation) => {
    try {
      if (operation.type === 'put') await checkPut(operation.decision);
      if (operation.type === 'remove' && operation.removal?.action === 'delete')
        await checkDelete(operation.removal.object);
    } catch (error) {
      if (error instanceof Interrupted) throw error;
      unanswered.set(operation, error);
    }
  };
  await Promise.all(operations.map((operation) => reads.run(() => check(operation))));
  return unanswered;
}
