/** Reads a log on the host. */
import { posix } from 'node:path';
import { MiB } from '../../../../../util/units.ts';
import { textAt } from '../../../../../util/xml.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { volumes } from '../../../api/rpc/procedures.ts';
import { fileIn, inFolder } from '../../shared/folder-pool.ts';

/** virtlogd starts a new file at this size. */
const MOST_BYTES = 2 * MiB;

/** The end of a text file. It is empty if there is no such file. */
export function readHostFile(client: LibvirtClient, path: string): Promise<string> {
  return inFolder(client, posix.dirname(path), async (pool) => {
    const volume = await fileIn(client, pool, posix.basename(path));
    if (!volume) return '';
    const bytes = Number(textAt(await client.xml(volumes.xml, { volume, flags: 0 }), 'physical') ?? 0);
    const offset = Math.max(0, bytes - MOST_BYTES);
    const text = String(await client.bytes(volumes.download, { volume, offset, length: 0, flags: 0 }));
    // The first line may begin in the middle of a secret, which would then not be masked.
    return offset > 0 ? text.replace(/^.*/, '') : text;
  });
}
