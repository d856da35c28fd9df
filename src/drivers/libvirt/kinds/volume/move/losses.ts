/** A block copy, a migration and flattening take only what the guest sees now. */
import { shortList } from '../../../../../toolkit/checks.ts';
import { domains } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { layersOf } from '../../shared/recorded.ts';
import { domainsWriting } from '../../shared/usage.ts';
import type { TrackedVolume } from '../contexts.ts';
import { internalSnapshots } from '../header.ts';
import type { Chain } from './source.ts';

const EXTERNAL_SNAPSHOTS = 1 << 9;

/** Names the snapshots and checkpoints that only an exact copy keeps. Undefined if there are none. */
export async function historyOf(host: Host, object: TrackedVolume, chain: Chain): Promise<string | undefined> {
  const names = new Set<string>();
  for (const { file, format } of chain.slice(0, layersOf(object).length + 1))
    for (const name of format === 'qcow2' ? await internalSnapshots(host, file.handle) : [])
      names.add(`snapshot ${JSON.stringify(name)}`);
  // A raw disk is in no internal snapshot, and has no bitmaps.
  for (const { domain } of chain[0].format === 'qcow2' ? await domainsWriting(host, chain[0].file) : []) {
    const query = { domain, wanted: 1, flags: 0 };
    for (const { name } of await host.client.call(domains.snapshots, { ...query, flags: EXTERNAL_SNAPSHOTS }))
      names.add(`snapshot ${JSON.stringify(name)}`);
    for (const { name } of await host.client.call(domains.checkpoints, query))
      names.add(`checkpoint ${JSON.stringify(name)}`);
  }
  return names.size > 0 ? shortList([...names]) : undefined;
}
