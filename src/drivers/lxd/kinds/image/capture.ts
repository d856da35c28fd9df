/** Publishes an image from a temporary snapshot of an instance, which therefore need not stop. */
import * as z from 'zod';
import {
  type CheckContext,
  formatMark,
  known,
  type Mark,
  type Problem,
  type Reference,
  type StepContext,
  shortToken,
} from '../../../../sdk/index.ts';
import { parseReply } from '../../../../transport/reply.ts';
import { messageOf } from '../../../../util/errors.ts';
import type { LxdClient } from '../../api/client.ts';
import { Refusal, says, unlessMissing } from '../../api/errors.ts';
import { outlastAll } from '../../api/operations.ts';
import { below } from '../../api/route.ts';
import { instancesIn, type LocatedInstance, routeTo, uuidOf } from '../instance/read.ts';
import { retryWrite } from '../shared/entity.ts';
import { lockOn } from '../shared/locks.ts';
import { type Host, isUndeclared, nameIn, plannedProject, projectOf, uncached } from '../shared/scope.ts';
import { withShortName } from '../shared/snapshot-marks.ts';
import { takeSnapshot } from '../snapshot/take.ts';
import type { ImageNotes, Spec, TrackedImage } from './schema.ts';

const snapshotName = ({ token }: Mark) => `vmctl-capture-${shortToken(token)}`;

/** A copy may have the UUID too, so the name decides. The state's record may be older than this apply's create or rename. */
async function findMachine(host: Host, project: string, machine: Reference): Promise<LocatedInstance | Problem> {
  const all = (await instancesIn(host, project)).filter((one) => [uuidOf(one), one.name].includes(machine.$to));
  const named = all.filter(({ name }) => name === nameIn(machine));
  const [instance, twin] = named.length > 0 ? named : all;
  const problem = (message: string, remedy: string) => ({ path: ['from_machine'], message, remedy });
  if (!instance) return problem(`the project ${project} has no instance "${nameIn(machine)}"`, 'Check its name.');
  if (twin) return problem(`the instances ${instance.name} and ${twin.name} have the same UUID`, 'Give its name.');
  return { route: routeTo(project, instance.name), instance };
}

/** The instance that has its temporary snapshot. That goes by its name, since the instance may have moved on. */
export async function snapshotHolder(host: Host, { spec, mark, notes }: TrackedImage) {
  if (!notes.capturing) return undefined;
  const project = projectOf(host, spec);
  await outlastAll(host, project, ({ description }) => /^(Snapshotting instance|Deleting snapshot)/.test(description));
  const holder = (await instancesIn(uncached(host), project)).find(({ snapshots }) =>
    snapshots.some((one) => withShortName(one).name === snapshotName(mark)),
  );
  return holder && routeTo(project, holder.name);
}

export async function dropSnapshot(context: StepContext<LxdClient, Spec, ImageNotes>): Promise<void> {
  const { object } = context;
  if (!object.notes.capturing) return;
  const holder = await snapshotHolder(context, object);
  if (holder) {
    const work = () =>
      unlessMissing(retryWrite(context, 'DELETE', below(holder, 'snapshots', snapshotName(object.mark))));
    await context.step('delete the snapshot', work, [lockOn(context, holder)]);
  }
  await context.note({ capturing: undefined });
}

/** Takes the snapshot. Returns a function that publishes it, and returns the fingerprint. */
export async function capture(context: StepContext<LxdClient, Spec, ImageNotes> & { spec: Spec }, machine: Reference) {
  const { spec, object } = context;
  const project = projectOf(context, spec);
  const found = await findMachine(context, project, machine);
  if ('message' in found) throw new Refusal(found.message, undefined, found.remedy);
  const name = snapshotName(object.mark);
  await context.note({ capturing: true });
  await context.step('snapshot', () => takeSnapshot(context, found, name), [lockOn(context, found.route)]);

  // The mark is the file name, as in an upload. Properties would take the place of those that the image has.
  const body = {
    filename: formatMark(object.mark),
    source: { type: 'snapshot', name: `${found.instance.name}/${name}` },
  };
  return async (): Promise<string> => {
    try {
      const result = await retryWrite(context, 'POST', { path: ['images'], project }, body);
      return parseReply(z.object({ fingerprint: z.string() }), result, 'the server').fingerprint;
    } catch (error) {
      // An instance that has not changed gives the same image again.
      const [fingerprint] = (says(error, /already exists/) && /\b[\da-f]{64}\b/.exec(messageOf(error))) || [];
      if (!fingerprint) throw error;
      return fingerprint;
    }
  };
}

export async function checkCapture(context: CheckContext<LxdClient, Spec, ImageNotes>): Promise<void> {
  const { spec, refuse } = context;
  const project = plannedProject(context, spec);
  const name = isUndeclared(spec.from_machine) ? known(known(spec.from_machine)?.$to) : undefined;
  const found = project && name && (await findMachine(context, project, { $to: name }));
  if (found && 'message' in found) refuse(found);
}
