/** Reports at plan why a volume cannot be renamed or moved on its server. */
import { type CheckContext, known, referencesIn } from '../../../../sdk/index.ts';
import type { LxdClient } from '../../api/client.ts';
import { isRunning, uuidOf } from '../instance/read.ts';
import { memberOf } from '../shared/entity.ts';
import { nameIn, plannedName, plannedProject, projectOf } from '../shared/scope.ts';
import { type Spec, type TrackedVolume, type VolumeNotes, volumes } from '../volume/entries.ts';
import { bytesOf, copiesOf, volumeProject } from '../volume/find.ts';
import { lackOfRoom, lostBackups, roomIn } from './transfer.ts';
import { specsOfUser, usersAt } from './volume-in-place.ts';

type Context = CheckContext<LxdClient, Spec, VolumeNotes>;

/** A server that stops in the middle of its own move leaves both volumes, and nothing says which is whole. */
async function refuseTwins(context: Context, object: TrackedVolume): Promise<void> {
  const copies = object.formerSpecs.length > 1 && !object.notes.member ? await copiesOf(context, object) : [];
  if (copies.length < 2) return;
  const places = copies.map((one) => `${nameIn(one.pool)}/${one.name} in the project ${projectOf(context, one)}`);
  context.refuse({
    path: [],
    message: `the server did not finish moving it, and has both ${places.join(' and ')}`,
    remedy: 'See which is whole, which is the older unless the server was deleting that, and delete the other.',
  });
}

/** `placed` has a spec of the place that it has now. */
export async function checkVolumeMove(context: Context, placed: TrackedVolume): Promise<void> {
  const { spec, refuse, leaving, keepsField } = context;
  await refuseTwins(context, context.object ?? placed);
  const entity =
    context.changed('name', 'pool', 'project', 'target') && (await volumes.findByName(context, placed.spec));
  if (!entity) return;
  const [pool, project] = [plannedName(spec.pool), plannedProject(context, spec) ?? ''];
  const member = known(spec.target) ?? memberOf(entity);
  const changes = {
    pool: pool !== nameIn(placed.spec.pool),
    project:
      (await volumeProject(context, project)) !== (await volumeProject(context, projectOf(context, placed.spec))),
    target: member !== memberOf(entity),
  };
  const isCopied = Object.values(changes).includes(true);
  if (!isCopied && spec.name === entity.name) return;

  for (const user of await usersAt(context, placed.spec)) {
    const { name, status } = user.instance;
    const id = uuidOf(user.instance);
    const specs = specsOfUser(context, user);
    const isDeclared = referencesIn(specs).some(({ address }) => address === placed.mark.address);
    const staysBehind = (['project', 'target'] as const).find(
      (field) => changes[field] && (!isDeclared || keepsField(id, field)),
    );
    const report = (why: string, remedy: string) =>
      refuse({ path: [], message: `it cannot move while ${why}`, remedy });
    if (leaving.has(id)) continue;
    if (staysBehind)
      report(
        `the instance ${name} has it, and would lose it`,
        `List it in the devices of that instance and give both the same ${staysBehind}, or detach it first.`,
      );
    else if (status !== 'Stopped' && (specs.length === 0 || !isRunning(user.instance)))
      report(`the instance ${name} is using it, which this plan does not stop`, 'Stop that first.');
  }
  if (!isCopied) return;

  const route = volumes.routeTo(context, placed.spec);
  const room = await roomIn(context, pool, member, await bytesOf(context, route, entity));
  for (const problem of [...(await lostBackups(context, route)), ...lackOfRoom(room, ['pool'])]) refuse(problem);
}
