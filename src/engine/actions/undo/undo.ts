/** `vmctl undo`. */
import { join, resolve } from 'node:path';
import { MANIFEST_NAME } from '../../../manifest/load/declarations.ts';
import { UserError } from '../../../util/errors.ts';
import { equal } from '../../../util/json.ts';
import { type ApplyResult, applyPlan } from '../../apply/apply.ts';
import type { ProjectSource } from '../../desired/project.ts';
import type { Inputs } from '../../planfile/inputs.ts';
import { type ApplyRequest, reviewAndApply } from '../apply.ts';
import { type ActionContext, withLock } from '../context.ts';
import {
  hasExpired,
  isBaseline,
  type LoggedRun,
  logCommit,
  readLog,
  type Stage,
  stagesOf,
  type UndoLog,
} from './log.ts';
import { withUndoPlan } from './plan-undo.ts';
import { WatchedState } from './watched-state.ts';

export interface UndoRequest extends ApplyRequest {
  /** Is called first, with the run that is about to be taken back, and the number of plans that this takes. */
  announce(run: Pick<LoggedRun, 'command' | 'at'>, plans: number): void;
}

export interface UndoResult extends ApplyResult {
  /** What an apply would read differently than what the hosts now match. Undefined if that is not known. */
  readonly differences?: readonly string[];
}

/** The log up to the last run that changed something. */
function upToLastChange(log: UndoLog): UndoLog {
  const at = log.findLastIndex(
    ({ touched, rolledBack }, index) => touched.length > 0 || (rolledBack && index === log.length - 1),
  );
  const run = log[at];
  if (!run) {
    const remedy = 'Only a run whose manifest has "undo: { keep: 7d }" can be taken back.';
    throw new UserError('there is no run to undo', remedy);
  }
  if (hasExpired(run)) {
    const message = `the last run that changed something, on ${new Date(run.at).toISOString()}, is older than undo.keep`;
    throw new UserError(message, '"vmctl apply --restore" can bring back what "vmctl trash list" still shows.');
  }
  return log.slice(0, at + 1);
}

function unlessUnreadable<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Names the files on disk that are not as in `inputs`, and the variables that `undone` had other values for. */
function differencesFrom(inputs: Inputs, undone: Inputs, { directory, files }: ProjectSource): string[] {
  const place = ({ path, full }: { path: string; full?: string }) => full ?? resolve(directory, path);
  const changed = inputs.files.filter(
    (file) => unlessUnreadable(() => files.read(place(file)).toString('base64')) !== file.base64,
  );
  const added = inputs.folders.flatMap((folder) =>
    (unlessUnreadable(() => files.list(place(folder))) ?? [])
      .filter((name) => MANIFEST_NAME.test(name) && !folder.names?.includes(name))
      .map((name) => join(folder.path, name)),
  );
  const given = ({ variables, variable_files, environment }: Inputs) => [
    variables,
    variable_files,
    Object.entries(environment).filter(([, value]) => value !== null),
  ];
  const variables = equal(given(inputs), given(undone)) ? [] : ['the variables'];
  const stacks = equal(inputs.stacks, undone.stacks) ? [] : ['the outputs of other stacks'];
  return [...changed.map(({ path }) => path), ...added, ...variables, ...stacks];
}

function differencesAfter(log: UndoLog, source: ProjectSource): string[] | undefined {
  const [before, run] = [log.at(-2), log.at(-1) as LoggedRun];
  return before && isBaseline(before) ? differencesFrom(before.inputs, run.inputs, source) : undefined;
}

export function undoLastRun(context: ActionContext, request: UndoRequest): Promise<UndoResult> {
  const { drivers, signal, notice } = context;
  const source = context.projectSource();
  return context.withStore(async (store) => {
    // Without a run to undo, no lock file is left behind.
    upToLastChange(readLog(await store.read()));
    return withLock(store, context.lockOptions('undo'), async (locked) => {
      const state = new WatchedState(locked, await locked.read());
      const log = upToLastChange(readLog(await state.read()));
      const [earlier, run] = [log.slice(0, -1), log.at(-1) as LoggedRun];
      const stages = stagesOf(log, run.touched);
      request.announce(run, stages.length);

      const undoStage = async ([stage, ...rest]: readonly Stage[]): Promise<UndoResult> => {
        const snapshot = await state.read();
        const setting = { source, drivers, snapshot, environment: { locks: store.locks, signal, notice } };
        const undone = await withUndoPlan(setting, run, stage as Stage, async ({ session, plan }) => {
          const applied = await reviewAndApply(session, plan, state, request, async (options) => {
            await state.commit(logCommit([...earlier, { ...run, applied: undefined }]));
            const result = await applyPlan(session, plan, state, options);
            const isDone = result.result === 'succeeded' && rest.length === 0;
            await state.commit({ ...(isDone && logCommit(earlier)), result: result.result });
            // What the next apply would do to these is no help here.
            return { ...result, failures: result.failures.map((failure) => ({ ...failure, status: undefined })) };
          });
          return { ...applied, differences: differencesAfter(log, source) };
        });
        return undone.result === 'succeeded' && rest.length > 0 ? undoStage(rest) : undone;
      };
      return undoStage(stages);
    });
  });
}
