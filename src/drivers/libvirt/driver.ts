import * as z from 'zod';
import { defineDriver } from '../../engine/contract.ts';
import { LibvirtClient } from './client.ts';
import { domain } from './domain/kind.ts';
import { network } from './network.ts';
import { pool } from './pool.ts';
import { parseUri } from './uri.ts';
import { disk, volume } from './volume/kinds.ts';

const settings = z.strictObject({
  uri: z.string().optional().describe('Defaults to LIBVIRT_DEFAULT_URI, then qemu:///system.'),
});

type Settings = z.output<typeof settings>;

function uriOf({ uri }: Settings): string {
  return uri ?? (process.env.LIBVIRT_DEFAULT_URI || 'qemu:///system');
}

export const libvirt = defineDriver<LibvirtClient, Settings>({
  name: 'libvirt',
  description: "QEMU and KVM hosts, through libvirt's own protocol.",
  settings,
  kinds: [pool, volume, disk, network, domain],
  locate(given) {
    const uri = uriOf(given);
    parseUri(uri);
    return { endpoint: uri, remember: { uri } };
  },
  connect: (given) => LibvirtClient.connect(parseUri(uriOf(given))),
});
