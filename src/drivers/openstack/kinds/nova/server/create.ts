import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { HostError } from '../../../../../util/errors.ts';
import { post } from '../../../api/collection.ts';
import { images } from '../../glance/collection.ts';
import { securityGroups } from '../../neutron/collections.ts';
import { markMetadata } from '../../shared/metadata.ts';
import { findOne, idOf, idsOf } from '../../shared/references.ts';
import { createObject } from '../../shared/steps.ts';
import { serverGroups, servers } from '../collections.ts';
import { faultOf, idleServer } from './actions.ts';
import type { ServerCreate } from './contexts.ts';
import { chooseFlavor } from './flavor.ts';
import { attachMissing, bootNetworks, setSecurityGroups } from './interfaces.ts';
import { powerOf } from './power.ts';
import { userDataOf } from './schema.ts';
import { bootDevices, sharedVolumeLocks } from './volumes.ts';

async function boot(context: ServerCreate): Promise<string> {
  const { spec, object } = context;
  if (object.id !== undefined) return object.id;
  const group = spec.server_group && (await idOf(context, serverGroups, spec.server_group));
  return createObject(
    context,
    servers,
    async (notes) => {
      const image = spec.image && (await findOne(context, images, spec.image));
      const imageRef = image?.id;
      const [flavor, networks, groups] = await Promise.all([
        chooseFlavor(context, spec, { image }),
        bootNetworks(context, spec),
        spec.security_groups && idsOf(context, securityGroups, spec.security_groups),
      ]);
      notes.image = imageRef;
      notes.flavor = `${flavor.id} ${flavor.name}`;
      const userData = userDataOf(spec);
      return {
        name: spec.name,
        description: spec.description,
        flavorRef: flavor.id,
        imageRef,
        networks,
        block_device_mapping_v2: await bootDevices(context, spec, imageRef),
        security_groups: groups?.map((name) => ({ name })),
        key_name: spec.keypair?.$to,
        availability_zone: spec.availability_zone,
        config_drive: spec.config_drive,
        metadata: { ...spec.metadata, ...markMetadata(object.mark) },
        tags: spec.tags,
        user_data: userData && Buffer.from(userData).toString('base64'),
      };
    },
    (fields) => post(context, servers, fields, group ? { 'os:scheduler_hints': { group } } : undefined),
  );
}

export async function create(context: ServerCreate): Promise<void> {
  const { spec } = context;
  const id = await context.withLocks(sharedVolumeLocks(spec), () => boot(context));
  await context.step('build', async () => {
    const built = await idleServer(context, id);
    if (built.status === 'ERROR')
      throw new HostError(faultOf(built), 'refused', 'Correct the cause. The next apply replaces the server.');
  });
  // The earlier attempt may have used another spec. The update that follows a resumed create adds what is missing.
  if (context.resumed) return;
  await attachMissing(context, id, spec);
  if (spec.security_groups?.length === 0) await setSecurityGroups(context, id, spec);
  if (!spec.running) await new PowerPolicy(context, powerOf(context, id), spec).shutDown();
}
