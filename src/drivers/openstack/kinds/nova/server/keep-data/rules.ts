/** What `lifecycle.keep_data` makes of the changes that otherwise replace a server. */
import { isReference, type Refusal, type Rule } from '../../../../../../sdk/index.ts';
import { isRecord, type JsonObject } from '../../../../../../util/json.ts';
import { BOOT_VOLUME } from '../../../cinder/collection.ts';

function bootsFromDeclaredVolume({ boot_volume }: JsonObject): boolean {
  const volume: unknown = isRecord(boot_volume) && boot_volume.volume;
  return isReference(volume) && !volume.address?.endsWith(BOOT_VOLUME);
}

/** Refuses a change that needs a new server. `otherwise` is a way to the same end that needs none. */
function fixedAtCreate(why: string, otherwise: string): Rule['keepingData'] {
  return (_change, _seen, applied): Refusal => ({
    refuse: `cannot change under keep_data: ${why}`,
    remedy: bootsFromDeclaredVolume(applied)
      ? `${otherwise} Or use --replace: its boot volume stays, and cloud-init runs again on it, with new SSH host keys.`
      : `${otherwise} Or use --replace, which loses its root disk.`,
  });
}

/** A rebuild takes new user data and a new key. But it erases a local root disk, and it keeps the instance-id. */
export const firstBootIsFixed = fixedAtCreate(
  'OpenStack has cloud-init read it only on a new server or an erased root disk',
  'Make the change with provision, and list this field in lifecycle.ignore_changes.',
);

export const settingIsFixed = fixedAtCreate('Nova takes it only when it creates a server', 'Undo the change.');

export const zoneRule: Rule = {
  // A dropped zone stays, unless only an unfinished move has asked for it: that move must not go on.
  effect: ({ before, after }, _seen, applied) =>
    after !== undefined ? 'replace' : before === applied.availability_zone ? 'ignore' : 'none',
  keepingData({ after }, seen) {
    if (after === seen?.values.current_zone) return 'none';
    if (typeof after !== 'string' || !after.includes(':')) return 'restart';
    return {
      refuse: 'cannot name another host under keep_data',
      remedy:
        'Give a zone alone. Or migrate it with "openstack server migrate", and list this in lifecycle.ignore_changes.',
    };
  },
  caveats: ({ after }, { running }) =>
    after !== undefined && running === false ? ['to change its zone, Nova boots it for a moment'] : [],
};
