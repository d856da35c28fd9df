/** Plans the way back from the last run of the undo log. */

import { type Diagnostic, DiagnosticsError } from '../../../model/diagnostic.ts';
import type { DriverEntry } from '../../../sdk/index.ts';
import { isManaged, type Snapshot } from '../../../state/records.ts';
import { UserError } from '../../../util/errors.ts';
import { tolerating } from '../../../util/tolerate.ts';
import { loadProject, type ProjectSource, withPolicies } from '../../desired/project.ts';
import { Session } from '../../desired/session.ts';
import { makePlan, type Plan } from '../../plan/plan.ts';
import type { WayBack } from '../../plan/trash/way-back.ts';
import { replay } from '../../planfile/inputs.ts';
import type { RunEnvironment } from '../../providers/hosts.ts';
import type { Provider } from '../../providers/providers.ts';
import type { LoggedRun, Stage, Touch } from './log.ts';

export interface UndoSetting {
  /** Its variables outrank the stored ones. Of its files, only those are read that the earlier run never read. */
  readonly source: ProjectSource;
  readonly drivers: readonly DriverEntry[];
  readonly environment: RunEnvironment;
  readonly snapshot: Snapshot;
}

export interface UndoPlan {
  readonly session: Session;
  readonly plan: Plan;
}

function wayBackFrom({ touched, keepMs }: LoggedRun, { objects }: Snapshot): Omit<WayBack, 'scope'> {
  const where = (has: (touch: Touch) => unknown) => touched.filter(has).map(({ address }) => address);
  const isTracked = ({ key, kind, id }: WayBack['forgotten'][number]) =>
    objects.some((record) => record.key === key || (record.kind === kind && record.id === id));
  return {
    before: new Map(touched.map(({ address, key }) => [address, key ?? null])),
    leftovers: touched.flatMap(({ leftovers = [] }) => leftovers),
    unready: where(({ wasUnready }) => wasUnready),
    losses: where(({ lost }) => lost),
    imported: touched.flatMap(({ imported }) => imported ?? []),
    forgotten: touched.flatMap(({ forgotten }) => (forgotten && !isTracked(forgotten) ? forgotten : [])),
    keepMs,
  };
}

/** A credential may have been changed since the run. A manifest that does not load is no reason not to go back. */
async function providersOnDisk({ source, drivers, environment, snapshot }: UndoSetting): Promise<Provider[]> {
  const open = async () => new Session(await loadProject(source, drivers), snapshot, environment).providers.all();
  return (await tolerating((error) => error instanceof UserError, open())) ?? [];
}

const NO_EARLIER_INPUTS: Diagnostic = {
  severity: 'warning',
  message: 'undo was off before this run, so the earlier manifest is not known, and edits in place stay',
  remedy: 'For those, put that manifest back, and run "vmctl apply --restore".',
};

const UNORDERED: Diagnostic = {
  severity: 'warning',
  message: 'rolling and create_before_destroy cannot be kept on the way back, so machines may be down together',
};

/** Only what is in `stage` goes back, with all that it needs. */
export async function withUndoPlan<T>(
  { source, drivers, environment, snapshot }: UndoSetting,
  run: LoggedRun,
  { inputs, touched }: Stage,
  work: (undo: UndoPlan) => Promise<T>,
): Promise<T> {
  const addresses = new Set(touched.map(({ address }) => address));
  const isAllNew = touched.every(({ key }) => key === undefined);
  // A destroy needs nothing of the earlier manifest, such as an image file that has gone since.
  const destroy = isAllNew && snapshot.objects.filter(isManaged).every(({ address }) => addresses.has(address));
  const earlier = destroy ? undefined : inputs;
  const stored = replay(earlier ?? run.inputs, source.directory, source.stack, source.files);
  const variables = { ...stored.variables, ...source.variables };
  const warnings = touched.flatMap(({ address, lasting }): Diagnostic[] =>
    lasting ? [{ severity: 'warning', address, message: `cannot be taken back: ${lasting}` }] : [],
  );
  if (!earlier && !isAllNew && run.command === 'apply') warnings.push(NO_EARLIER_INPUTS);

  const present = await providersOnDisk({ source, drivers, environment, snapshot });
  const sessions: Session[] = [];
  const planned = async (unordered: boolean) => {
    const project = await withPolicies(await loadProject({ ...stored, variables, policies: [] }, drivers), source);
    const session = new Session(project, snapshot, environment);
    sessions.push(session);
    session.providers.prefer(present);
    const wayBack = { ...wayBackFrom(run, snapshot), scope: addresses, unordered };
    const plan = await makePlan(session, { destroy, keepProtected: true, wayBack });
    return {
      session,
      plan: { ...plan, diagnostics: [...plan.diagnostics, ...warnings, ...(unordered ? [UNORDERED] : [])] },
    };
  };
  try {
    const undo = await planned(false).catch((error) =>
      error instanceof DiagnosticsError ? planned(true) : Promise.reject(error),
    );
    return await work(undo);
  } finally {
    for (const session of sessions) await session.close();
  }
}
