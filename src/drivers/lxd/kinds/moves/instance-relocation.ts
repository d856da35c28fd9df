/** Moves an instance to another server. It is shut down for that: a container needs CRIU to move live, which seldom works. */
import {
  type AssessMoveContext,
  type CopyContext,
  isReference,
  known,
  type Problem,
  type RelocationCapability,
} from '../../../../sdk/index.ts';
import { mapValues } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { migrate } from '../../api/migration.ts';
import type { InstanceNotes } from '../instance/contexts.ts';
import { InstanceHandle } from '../instance/handle.ts';
import { expandedSetup } from '../instance/profiles.ts';
import {
  findInstance,
  type Instance,
  instanceSchema,
  type LocatedInstance,
  locateOrThrow,
  routeTo,
  uuidOf,
} from '../instance/read.ts';
import type { InstanceSpec } from '../instance/schema.ts';
import { revised } from '../instance/update.ts';
import { withoutBorrowed } from '../nics/borrowed.ts';
import { withMacsUnpinned } from '../nics/unplugged.ts';
import { pick } from '../shared/config.ts';
import { startObstacles } from '../shared/device-checks.ts';
import { isRoot, rawDevices, rootPool, volumesIn } from '../shared/devices.ts';
import { withMark } from '../shared/entity.ts';
import { lockOn, poolLocks } from '../shared/locks.ts';
import { idOf, plannedProject, projectOf, volatileGuard } from '../shared/scope.ts';
import { handMadeDevices, missingOnArrival, plannedRootPool, rootBytes } from './instance-check.ts';
import { lostBackups, refuseMisplaced, roomIn, unverified, verifySnapshots } from './transfer.ts';

type Assessing = AssessMoveContext<LxdClient, InstanceSpec, InstanceNotes>;
type Copying = CopyContext<LxdClient, InstanceSpec, InstanceNotes>;

async function obstacles(context: Assessing, found: LocatedInstance, project: string): Promise<Problem[]> {
  const { client, source, spec } = context;
  const { instance, route } = found;
  const problems = [
    ...(await lostBackups(source, route)),
    ...(await missingOnArrival(context, project, spec, { ...found, host: source, object: source.object })),
    ...(await startObstacles(context, handMadeDevices(found, source.object), {}, known(spec.target))).values(),
  ];
  const report = (message: string, remedy: string) => problems.push({ path: [], message, remedy });
  const { architectures, server_clustered } = client.server;
  if (!server_clustered && architectures.length > 0 && !architectures.includes(instance.architecture))
    report(`it is for ${instance.architecture}, which the target cannot run`, 'Choose another server.');
  if (instance.status === 'Stopped' && instance.stateful)
    report('its saved memory cannot move with it', 'Start it first, so that it can be shut down.');
  const guard = await volatileGuard(context, project, instance.type);
  if (guard)
    report(
      `the project ${project} on the target has limits or restrictions, so the server would drop its UUID`,
      `Set "${guard}: allow" on that project for the move.`,
    );
  return problems;
}

/** What it has attached, and does not take along. */
function leftBehind({ source, carried }: Assessing, { route, instance }: LocatedInstance): string[] {
  const { expanded_devices: devices } = instance;
  const volumes = volumesIn(devices)
    .map(({ pool, name }) => idOf(source, route.project, pool, name))
    .filter((id) => !carried.some((one) => one.kind === 'lxd.volume' && one.id === id));
  const paths = Object.values(devices).flatMap(({ type, pool, source }) =>
    type === 'disk' && !pool && source?.startsWith('/') ? source : [],
  );
  return [
    ...volumes.map((id) => `the data of the volume "${id}" does not move with it`),
    ...paths.map(
      (path) => `the data of the host's path ${path} does not move with it, and the target must have that path`,
    ),
  ];
}

/** The source with the devices and profiles that it is to have, since the target may lack the old ones. */
async function requestFor(context: Copying, instance: Instance) {
  const { spec, source, object } = context;
  const plain = withoutBorrowed(withMacsUnpinned(instance));
  const { devices, profiles } = revised(plain, { spec, formerSpecs: source.object.formerSpecs, object });
  const declaredPool = rootPool(rawDevices(spec.devices));
  const { type, architecture, description } = instance;
  return {
    ...{ name: spec.name, type, architecture, description, profiles },
    devices: mapValues(devices, (device) =>
      declaredPool && isRoot(device) ? { ...device, pool: declaredPool } : device,
    ),
    config: withMark({ ...plain.config, 'volatile.last_state.power': 'STOPPED' }, object.mark),
    source: { type: 'migration', mode: 'push', 'base-image': instance.config['volatile.base_image'] },
  };
}

async function verify(context: Copying, sent: LocatedInstance): Promise<void> {
  const { source } = context;
  const { route, instance } = await locateOrThrow(context, context.object);
  const macs = pick(sent.instance.config, (key) => /^volatile\.(uuid|.+\.hwaddr)$/.test(key));
  const lost = Object.keys(macs).filter((key) => instance.config[key] !== macs[key]);
  if (lost.length > 0) throw unverified(`the target has not kept ${lost.join(', ')}`);
  await verifySnapshots(source, sent.route, context, route);
  const now = await source.client.get(sent.route, instanceSchema);
  if (now.status !== 'Stopped' || now.last_used_at !== sent.instance.last_used_at)
    throw unverified('somebody has started the source meanwhile');
}

export const instanceRelocation: RelocationCapability<LxdClient, InstanceSpec, InstanceNotes> = {
  lasting: ['id', 'fingerprint'],
  localNotes: ['old_leases'],

  carries: ({ devices }) =>
    Object.values(devices).flatMap(({ type, pool, source }) =>
      type === 'disk' && pool && isReference(source) && source.address ? source : [],
    ),

  async assess(context) {
    const { client, source, spec, refuse } = context;
    const found = await findInstance(source, source.object);
    if (!found || found.mayBeCopy) return refuseMisplaced(context);
    const { instance } = found;
    const project = plannedProject(context, spec) ?? client.project;
    for (const problem of await obstacles(context, found, project)) refuse(problem);
    const pool = await plannedRootPool(context, project, spec, handMadeDevices(found, source.object));
    const [from, to] = [source.client.server.server, client.server.server];
    return {
      impact: instance.status === 'Stopped' ? 'none' : 'restart',
      caveats: [
        ...leftBehind(context, found),
        ...(from === to ? [] : [`${to} may refuse a migration from ${from}, and it then stays where it is`]),
      ],
      room: await roomIn(context, pool, known(spec.target), rootBytes(instance)),
    };
  },

  standDown: async (context) => (await InstanceHandle.get(context)).standDown(context.spec),

  async copy(context) {
    const { client, source, spec } = context;
    const sent = await locateOrThrow(source, source.object);
    const project = projectOf(context, spec);
    const body = await requestFor(context, sent.instance);
    const pool = rootPool((await expandedSetup(context, project, body.profiles, body)).devices);
    const work = async () => {
      await migrate(
        { client: source.client, route: sent.route, body: { live: false } },
        { client, route: { path: ['instances'], project, target: spec.target }, body },
        context,
        rootBytes(sent.instance),
      );
      return uuidOf(sent.instance);
    };
    await context.make('copy', work, [lockOn(context, routeTo(project, spec.name)), ...poolLocks(context, pool)]);
    await verify(context, sent);
  },
};
