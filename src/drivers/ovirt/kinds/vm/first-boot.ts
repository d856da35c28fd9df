/** First-boot data. The engine writes the guest's config drive itself, from the VM's `initialization`. */

import { type ExpandTools, known, type Planned } from '../../../../sdk/index.ts';
import { keysIn, renderCloudInit, renderIgnition } from '../../../../toolkit/machine/first-boot/documents.ts';
import { typeOfContent } from '../../../../toolkit/machine/first-boot/multipart.ts';
import { readAsPyYaml } from '../../../../toolkit/machine/first-boot/pyyaml.ts';
import { formatAddress } from '../../../../util/cidr.ts';
import type { Fields } from '../../api/entity.ts';
import type { VmStepContext } from './contexts.ts';
import type { Interface, VmSpec } from './schema.ts';

/** Engines before 4.4 know of Ignition only through the operating system. */
export const IGNITION_OS = 'rhcos_x64';

const UNDELIVERABLE = {
  meta_data: 'Use hostname, user and ssh_keys.',
  vendor_data: 'Put it into user_data.',
  network_config: 'Give each interface its address and gateway, and the VM its dns.',
} as const;

/** The engine appends the script to its own YAML document, so a leading `---` or `{}` is removed. */
function appendable(cloudConfig: string): string {
  return cloudConfig.replace(/^((?:\s*#.*\n)*\s*)(---|\{\})[ \t]*(\n|$)/, '$1');
}

function canBeAppended(text: string): boolean {
  const { fault } = readAsPyYaml(`disable_root: false\n${appendable(text)}`);
  return (typeOfContent(text) ?? 'text/cloud-config') === 'text/cloud-config' && !fault?.isCertain;
}

export function usesCloudInit({ cloud_init, addressing, dns, dns_search }: Planned<VmSpec>): boolean {
  return [cloud_init, addressing, dns, dns_search].some((field) => field !== undefined);
}

export function checkFirstBoot(spec: Planned<VmSpec>, { refuse }: ExpandTools): void {
  const config = known(spec.cloud_init);
  for (const [field, remedy] of Object.entries(UNDELIVERABLE)) {
    if (config && field in config)
      refuse({ path: ['cloud_init', field], inKey: true, message: `oVirt cannot deliver ${field}`, remedy });
  }
  const data = config?.user_data;
  if (Array.isArray(data) || (typeof data === 'string' && !canBeAppended(data))) {
    refuse({
      path: ['cloud_init', 'user_data'],
      message: 'oVirt appends user_data to a cloud-config of its own, so it must be plain cloud-config too',
      remedy: 'Write it as a map. Put scripts under write_files and runcmd.',
    });
  }
  if (known(spec.ignition) && !spec.cloud_init && usesCloudInit({ ...spec, addressing: known(spec.addressing) })) {
    const remedy = 'Configure the network in the Ignition config.';
    refuse({
      path: ['ignition'],
      inKey: true,
      message: 'static addresses and dns need cloud-init, not Ignition',
      remedy,
    });
  }
}

function nicConfiguration({ address, gateway, address6, gateway6, device }: Partial<Interface>, at: number): Fields {
  const [[v4, prefix], [v6, prefix6]] = [address?.split('/') ?? [], address6?.split('/') ?? []];
  const netmask = formatAddress(4, (0xffff_ffffn << BigInt(32 - Number(prefix ?? 32))) & 0xffff_ffffn);
  return {
    name: device ?? `eth${at}`,
    on_boot: true,
    boot_protocol: v4 ? 'static' : v6 ? 'none' : 'dhcp',
    ip: v4 && { address: v4, netmask, gateway, version: 'v4' },
    ipv6_boot_protocol: v6 ? 'static' : 'none',
    ipv6: v6 && { address: v6, netmask: prefix6, gateway: gateway6, version: 'v6' },
  };
}

export const hasFirstBootData = (spec: VmSpec) => spec.ignition !== undefined || usesCloudInit(spec);

/** `nics` is how many interfaces the VM has, which the spec does not say if they come from its template. */
export function initializationOf(spec: VmSpec, nics: number, rewritesNetwork = false): Fields {
  const { name, ignition, cloud_init = {}, addressing, dns = [], dns_search = [] } = spec;
  // With a host name or a user, the engine would rewrite the config.
  if (ignition !== undefined) return { host_name: '', user_name: '', custom_script: renderIgnition(ignition) };
  const interfaces: Partial<Interface>[] = spec.interfaces ?? Array(nics).fill({});
  const configuresNetwork = rewritesNetwork || addressing || dns.length + dns_search.length > 0;
  const { hostname, user, ssh_keys, user_data } = cloud_init;
  return {
    host_name: hostname ?? name.replace(/[^a-z\d.-]+/gi, '-'),
    user_name: user ?? '',
    authorized_ssh_keys: keysIn(ssh_keys).join('\n'),
    custom_script: user_data ? appendable(renderCloudInit({ user_data }, name).user_data) : '',
    dns_servers: dns.join(' ') || undefined,
    dns_search: dns_search.join(' ') || undefined,
    // Once there is any network setting, the guest configures only the interfaces in this list, so all are sent.
    nic_configurations: { nic_configuration: configuresNetwork ? interfaces.map(nicConfiguration) : [] },
  };
}

/**
 * The options of the start action. They name the mechanism, because the engine would pick it by os_type, which the
 * template may have wrong. Each such start makes cloud-init run again, so only the first start and a reseed have them.
 */
export function startOptions({ client, object }: VmStepContext, spec: VmSpec): Fields {
  if (object.notes.reseeding) return { use_cloud_init: true };
  if (object.notes.booted !== false) return {};
  if (spec.ignition !== undefined) return client.old ? {} : { use_ignition: true };
  return usesCloudInit(spec) ? { use_cloud_init: true } : {};
}

/** Call it after the start step, not inside it: a step that is repeated after a crash finds the VM running. */
export async function noteBooted(context: VmStepContext): Promise<void> {
  if (context.object.notes.booted === false) await context.note({ booted: true });
}
