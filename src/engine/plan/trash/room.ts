/** Tells a user who has run out of room what the trash takes. */
import type { Connection } from '../../../state/records.ts';
import { roughSize } from '../../../util/units.ts';
import { sameHost } from '../../providers/providers.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import { nameSome } from './expiry.ts';

/** No platform has a code for this, so it goes by the words of hosts, and of the kinds' own checks. */
const LACK_OF_ROOM =
  /quota|ENOSPC|(no|enough|insufficient|low|out of)( \w+){0,2} (space|room)|has .+ free|(exceed|reach)\w* .*(limit|maximum)|limit .*exceeded/i;

/** The remedy for a problem, with a word about the trash if the problem is a lack of room on a host that has some. */
export function remedyWithTrash(
  { message, remedy }: { readonly message: string; readonly remedy?: string },
  connection: Connection | undefined,
  records: RecordIndex,
): string | undefined {
  const kept = records.kept().filter((record) => connection && sameHost(record.connection, connection));
  if (kept.length === 0 || !LACK_OF_ROOM.test(message)) return remedy;
  const bytes = kept.reduce((sum, record) => sum + (record.kept.bytes ?? 0), 0);
  const names = nameSome(kept.map(({ owner, address }) => owner ?? address));
  const hint = `The trash on that host holds ${names} (${roughSize(bytes)}). "vmctl trash empty" frees that.`;
  return remedy ? `${remedy} ${hint}` : hint;
}
