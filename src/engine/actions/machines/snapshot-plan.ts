/** Finds the snapshots of machines, and checks a snapshot command against all of them before any is touched. */
import { type Diagnostic, Diagnostics, toDiagnostic } from '../../../model/diagnostic.ts';
import type { MachineSnapshot, Observation, SnapshotAction } from '../../../sdk/index.ts';
import type { StoredObject } from '../../../state/records.ts';
import { Interrupted, UserError } from '../../../util/errors.ts';
import { Semaphore } from '../../../util/semaphore.ts';
import { suggest } from '../../../util/suggest.ts';
import type { Session } from '../../desired/session.ts';
import type { Change } from '../../plan/changes.ts';
import { track } from '../../providers/hosts.ts';
import { READS_IN_FLIGHT } from '../../records/refresh.ts';
import { type ActionContext, openProject, withSession } from '../context.ts';
import { findOnHost } from './access.ts';
import { refuseUnfinished } from './power.ts';
import { currentMachines } from './select.ts';

const NAME = /^[A-Za-z\d][\w.-]{0,62}$/;

export interface SnapshotTarget {
  readonly record: StoredObject;
  readonly seen: Observation;
  readonly snapshots: readonly MachineSnapshot[];
  readonly caveats?: readonly string[];
}

async function capabilityOf({ project, hosts, snapshot }: Session, record: StoredObject) {
  const { snapshots } = project.catalog.kind(record.kind);
  if (!snapshots) throw new UserError(`a ${record.kind} has no snapshots`, 'Name other machines.');
  const object = { ...track(record, snapshot.lineage), id: record.id ?? '' };
  return { snapshots, object, host: await hosts.context(record.connection, false) };
}

/** Leaves out the items for which `read` fails, and reports those. */
async function readEach<T extends { readonly record: StoredObject }>(
  items: readonly T[],
  diagnostics: Diagnostics,
  read: (item: T) => Promise<SnapshotTarget>,
): Promise<SnapshotTarget[]> {
  const reads = new Semaphore(READS_IN_FLIGHT);
  const attempt = (item: T) =>
    read(item).catch((error: unknown) => {
      if (!(error instanceof UserError) || error instanceof Interrupted) throw error;
      diagnostics.add(toDiagnostic(error, item.record.address));
      return [];
    });
  return (await Promise.all(items.map((item) => reads.run(() => attempt(item))))).flat();
}

async function readSnapshots(session: Session, addresses: readonly string[], diagnostics: Diagnostics) {
  const machines = (await currentMachines(session, addresses)).map((record) => ({ record }));
  return readEach(machines, diagnostics, async (machine) => {
    const [record, seen] = await findOnHost(session, machine.record);
    const { snapshots, host, object } = await capabilityOf(session, record);
    return { record, seen, snapshots: await snapshots.list(host, object) };
  });
}

/** Takes no lock. The errors are those of the machines that could not be asked. */
export async function listSnapshots(context: ActionContext, addresses: readonly string[]) {
  return withSession(context, await openProject(context), async (session) => {
    const diagnostics = new Diagnostics();
    const snapshots = (await readSnapshots(session, addresses, diagnostics)).flatMap(({ record, snapshots }) =>
      snapshots.map((one) => ({ address: record.address, ...one })),
    );
    return { snapshots, errors: diagnostics.all() };
  });
}

export function checkSnapshotName(name: string): void {
  const remedy = 'Use up to 63 letters, digits, "-", "_" and ".", and start with a letter or a digit.';
  if (!NAME.test(name)) throw new UserError(`${JSON.stringify(name)} cannot be the name of a snapshot`, remedy);
}

/** Machines for which it is done already are left out, so that an interrupted command can simply be run again. */
export async function planSnapshots(
  session: Session,
  { action, name, addresses }: { action: SnapshotAction; name: string; addresses: readonly string[] },
): Promise<{ targets: SnapshotTarget[]; warnings: Diagnostic[] }> {
  const diagnostics = new Diagnostics();
  const all = await readSnapshots(session, addresses, diagnostics);
  diagnostics.throwIfFailed();
  const isDue = ({ snapshots }: SnapshotTarget) => snapshots.some((one) => one.name === name) !== (action === 'create');
  if (!all.some(isDue)) {
    const names = new Set(all.flatMap(({ snapshots }) => snapshots.map((one) => one.name)));
    const remedy = names.size > 0 ? suggest(name, names) : 'Make one with "vmctl snapshot create NAME".';
    if (action !== 'create') throw new UserError(`there is no snapshot "${name}"`, remedy);
    throw new UserError(`the snapshot "${name}" exists already`, 'Choose another name, or delete it first.');
  }
  for (const { record } of all.filter((one) => !isDue(one))) {
    const message = `it ${action === 'create' ? 'already has a' : 'has no'} snapshot "${name}", and is left as it is`;
    diagnostics.add({ severity: 'warning', address: record.address, message });
  }
  const targets = await readEach(all.filter(isDue), diagnostics, async (target) => {
    refuseUnfinished(target.record, diagnostics);
    const { snapshots, host, object } = await capabilityOf(session, target.record);
    return { ...target, caveats: await snapshots.check?.(host, object, action, name) };
  });
  diagnostics.throwIfFailed();
  return { targets, warnings: diagnostics.all() };
}

/** A machine that is meant to run is started after a revert even if it was off, as it is after an interrupted one. */
export function runsAfterRevert({ record, seen }: SnapshotTarget): boolean {
  return record.spec.running !== false || seen.power === 'running';
}

export function snapshotChange(target: SnapshotTarget, action: 'revert' | 'delete', name: string): Change {
  const { record, caveats } = target;
  const common = { kind: record.kind, action, impact: 'data-loss', fields: [], undoable: false, caveats } as const;
  if (action === 'delete')
    return { ...common, address: `${record.address}@${name}`, reason: 'this snapshot was named' };
  const power = runsAfterRevert(target) ? 'it is powered off, and boots from there' : 'it stays off';
  return { ...common, address: record.address, reason: `all since the snapshot "${name}" is discarded; ${power}` };
}
