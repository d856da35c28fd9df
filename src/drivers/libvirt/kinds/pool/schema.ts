import * as z from 'zod';
import { type ExpandTools, known, type Maybe, type Planned, textLike } from '../../../../sdk/index.ts';
import { hostPath, objectName } from '../shared/fields.ts';

const oneLine = textLike(/^\P{Cc}+$/u, 'Write it on one line, with no control character.');

export const schema = z.strictObject({
  name: objectName.describe('Its name on the host.'),
  type: z
    .enum(['dir', 'logical', 'netfs'])
    .default('dir')
    .describe('A folder, an LVM volume group, or a network share.'),
  path: hostPath
    .transform((path) => path.replace(/\/+/g, '/').replace(/(.)\/$/, '$1'))
    .optional()
    .describe(
      'Its folder, or where its share is mounted. Defaults to /var/lib/libvirt/images/NAME, or in a session to ~/.local/share/libvirt/images/NAME.',
    ),
  volume_group: textLike(/^(?!\.\.?$)[\w+.][\w+.-]*$/, 'Write the name that vgs shows.')
    .optional()
    .describe('For logical: a volume group that exists, and that outlives the pool. Defaults to its name.'),
  server: oneLine.optional().describe('For netfs: the file server.'),
  export: oneLine.optional().describe("For netfs: the share's path on the server."),
  protocol: z.enum(['nfs', 'cifs', 'glusterfs']).optional().describe('For netfs. Defaults to nfs.'),
  running: z.boolean().default(true).describe('Whether it is active.'),
  autostart: z.boolean().default(true).describe('Whether it starts with the host.'),
});

export type PoolSpec = z.output<typeof schema>;

export const under = (folder: string, name: Maybe<string>) => (typeof name === 'string' ? `${folder}/${name}` : name);

const ONLY_FOR = { volume_group: 'logical', server: 'netfs', export: 'netfs', protocol: 'netfs' } as const;

export function expand(spec: Planned<PoolSpec>, { refuse }: ExpandTools): Planned<PoolSpec> {
  const type = known(spec.type);
  for (const field of Object.keys(ONLY_FOR) as (keyof typeof ONLY_FOR)[]) {
    const remedy = `Add "type: ${ONLY_FOR[field]}", or remove it.`;
    if (type && spec[field] !== undefined && type !== ONLY_FOR[field])
      refuse({ path: [field], message: `a ${type} pool has no ${field}`, remedy });
  }
  if (type === 'netfs' && (spec.server === undefined || spec.export === undefined))
    refuse({ path: [], message: 'a netfs pool needs server and export', remedy: 'Say which share to mount.' });
  if (type === 'logical' && spec.path !== undefined)
    refuse({ path: ['path'], message: 'a logical pool has no folder', remedy: 'Give volume_group instead.' });
  const volume_group = spec.volume_group ?? spec.name;
  if (type === 'logical') return { ...spec, volume_group, path: under('/dev', volume_group) };
  return type === 'netfs' ? { ...spec, protocol: spec.protocol ?? 'nfs' } : spec;
}
