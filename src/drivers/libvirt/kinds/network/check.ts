/** Checks a planned network against the host. */
import { type CheckContext, known } from '../../../../sdk/index.ts';
import { formatSubnet, overlap, parseSubnet } from '../../../../util/cidr.ts';
import { attributeAt, findAll } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { networks } from '../../api/rpc/procedures.ts';
import { listing } from '../shared/lookup.ts';
import { describeUsers, domainsOn } from '../shared/usage.ts';
import { readNetwork } from './entries.ts';
import type { NetworkSpec } from './schema.ts';
import { subnetOf } from './subnets.ts';

type Context = CheckContext<LibvirtClient, NetworkSpec>;

const LIST_ACTIVE = 2;

async function checkUnused(context: Context): Promise<void> {
  const { object, leaving } = context;
  if (!object) return;
  const others = (await domainsOn(context, object.spec.name)).filter(
    ({ domain, mark }) => !leaving.has(domain.uuid) && mark?.state !== object.mark.state,
  );
  const running = others.some(({ live }) => live);
  if (others.length === 0) return;
  const message = `the network "${object.spec.name}" is used by ${describeUsers(others, [])}`;
  const remedy = 'Stop or move what uses it, or keep it with "lifecycle: { retain: true }".';
  context[running ? 'refuse' : 'warn']({ path: [], message, remedy });
}

export async function check(context: Context): Promise<void> {
  const { spec, object, leaving } = context;
  if (context.action === 'delete') return checkUnused(context);
  const subnets = (known(spec.addresses) ?? []).map((text) => parseSubnet(known(text) ?? ''));
  if (!context.changed('addresses', 'bridge') || (subnets.length === 0 && spec.bridge === undefined)) return;
  const [{ all }, active] = await Promise.all([listing(context, networks), listing(context, networks, LIST_ACTIVE)]);
  for (const other of all) {
    if (other.uuid === (object?.id ?? object?.mark.token) || other.name === spec.name || leaving.has(other.uuid))
      continue;
    const xml = await unlessMissing(readNetwork(context, other));
    if (!xml) continue;
    // Networks with overlapping subnets can both be defined, but only one of them can run.
    const report = active.byUuid.has(other.uuid) && spec.running === true ? context.refuse : context.warn;
    const theirs = findAll(xml, 'ip').flatMap((ip) => subnetOf(ip) ?? []);
    for (const [at, subnet] of subnets.entries()) {
      const clash = subnet && theirs.find((one) => overlap(one, subnet));
      const message = clash && `${formatSubnet(subnet)} overlaps ${formatSubnet(clash)} of the network "${other.name}"`;
      if (message) report({ path: ['addresses', at], message, remedy: 'Choose another subnet.' });
    }
    const owns = attributeAt(xml, 'forward', 'mode') !== 'bridge' && spec.mode !== 'bridge';
    if (owns && spec.bridge !== undefined && attributeAt(xml, 'bridge', 'name') === spec.bridge) {
      const message = `the network "${other.name}" has the bridge ${spec.bridge}`;
      context.refuse({ path: ['bridge'], message, remedy: 'Choose another name, or remove bridge.' });
    }
  }
}
