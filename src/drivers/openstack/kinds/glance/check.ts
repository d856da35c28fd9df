import { isReference } from '../../../../sdk/index.ts';
import type { Path } from '../../../../util/json.ts';
import type { Host } from '../../api/collection.ts';
import type { Check } from '../shared/contexts.ts';
import { checkReference } from '../shared/references.ts';
import { type GlanceImage, images, isClaimed, isOurImage } from './collection.ts';

/** Refuses an image that nothing can be made from. Returns it unless it is managed, since this plan may change it then. */
export async function checkImage(
  context: Host & Pick<Check<unknown>, 'refuse' | 'leaving' | 'inTrash'>,
  reference: unknown,
  path: Path,
): Promise<GlanceImage | undefined> {
  const image = await checkReference(context, images, reference, path);
  if (!image || (isReference(reference) && reference.incarnation)) return undefined;
  if (image.status !== 'active')
    context.refuse({
      path,
      message: `the image ${image.name} is ${image.status}`,
      remedy: 'Choose one that is active.',
    });
  const serverId = String(image.instance_uuid);
  if (isOurImage(image) && !isClaimed(image) && context.leaving.has(serverId) && !context.inTrash.has(serverId))
    context.refuse({
      path,
      message: `the image ${image.name} is a snapshot, which this plan deletes with its server`,
      remedy: 'Run "openstack image set --protected" to have it outlive the server, or use "vmctl snapshot revert".',
    });
  return image;
}
