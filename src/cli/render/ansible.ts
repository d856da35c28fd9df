/** Machines in the two forms that Ansible reads: a YAML file, and the JSON of an inventory script. */

import { Scalar } from 'yaml';
import type { InventoryHost } from '../../engine/index.ts';
import { toPrintableYaml } from '../../model/data-text.ts';
import { append, groupBy, mapValues } from '../../util/json.ts';
import { shellWord } from './shell.ts';

type Variables = Readonly<Record<string, string | number | readonly string[]>>;

export interface Inventory {
  readonly hosts: ReadonlyMap<string, Variables>;
  readonly groups: ReadonlyMap<string, readonly string[]>;
}

export interface LoginDefaults {
  readonly user?: string;
  /** The address or name of a machine, or else a jump host as for `ssh -J`. */
  readonly bastion?: string;
}

const BUILT_IN_GROUPS = ['all', 'ungrouped', '_meta'];

/** Ansible reads brackets in a host's name as a range, and a colon as a port. */
const hostName = (text: string) => text.replace(/[^\p{L}\d_.-]+/gu, '_').replace(/(?<=.)_$/, '');

function groupName(text: string): string {
  const name = text.replace(/\W+/g, '_').replace(/^\d/, '_$&');
  return BUILT_IN_GROUPS.includes(name) ? `${name}_group` : name;
}

/** Returns a unique host name for each machine: its own name, or its address if several machines share the name. */
function namesFor(machines: readonly InventoryHost[]): Map<InventoryHost, string> {
  const byName = groupBy(machines, ({ name }) => hostName(name));
  const taken = new Set<string>();
  return new Map(
    machines.map((machine) => {
      const stem = hostName(byName.get(hostName(machine.name))?.length === 1 ? machine.name : machine.address);
      let name = stem;
      for (let number = 2; taken.has(name); number++) name = `${stem}_${number}`;
      taken.add(name);
      return [machine, name];
    }),
  );
}

function jumpThrough(
  { login: { host = '', port, user, bastion } }: InventoryHost,
  fallbackUser: string | undefined,
): string {
  const account = user ?? fallbackUser;
  const hop = `${account ? `${account}@` : ''}${host.includes(':') ? `[${host}]` : host}${port ? `:${port}` : ''}`;
  return bastion ? `${bastion},${hop}` : hop;
}

export function inventoryOf(machines: readonly InventoryHost[], defaults: LoginDefaults): Inventory {
  const gateway = machines.find(
    ({ address, name, login }) => login.host && [address, name].includes(defaults.bastion ?? ''),
  );
  const jump = gateway ? jumpThrough(gateway, defaults.user) : defaults.bastion;
  const names = namesFor(machines);
  const hosts = new Map<string, Variables>();
  const groups = new Map<string, string[]>();
  for (const [machine, name] of names) {
    const { address, kind, id, provider, ips, login } = machine;
    const bastion = machine === gateway ? login.bastion : (jump ?? login.bastion);
    const variables = {
      ansible_host: login.host,
      ansible_port: login.port,
      ansible_user: login.user ?? defaults.user,
      ansible_ssh_private_key_file: login.keyFile,
      ansible_ssh_common_args: bastion && `-o ${shellWord(`ProxyJump=${bastion}`)}`,
      vmctl_address: address,
      vmctl_kind: kind,
      vmctl_id: id,
      vmctl_ips: ips,
    };
    hosts.set(
      name,
      Object.fromEntries(Object.entries(variables).filter(([, value]) => value !== undefined)) as Variables,
    );
    for (const group of new Set([...machine.groups, `provider_${provider}`].map(groupName)))
      append(groups, group, name);
  }
  // Ansible warns about a group with the same name as a host. Drop such a group if that host is its only member.
  for (const [group, members] of groups) if (members.length === 1 && members[0] === group) groups.delete(group);
  return { hosts, groups };
}

/** Ansible evaluates Jinja templates in variables unless they are marked as unsafe. */
function markTemplatesUnsafe(variables: Variables, flag: (text: string) => unknown) {
  return mapValues(variables, (value) => (typeof value === 'string' && /\{[{%#]/.test(value) ? flag(value) : value));
}

export function variablesToJson(variables: Variables) {
  return markTemplatesUnsafe(variables, (text) => ({ __ansible_unsafe: text }));
}

export function inventoryToJson({ hosts, groups }: Inventory) {
  return {
    _meta: { hostvars: mapValues(Object.fromEntries(hosts), variablesToJson) },
    all: { hosts: [...hosts.keys()], children: [...groups.keys()] },
    ...mapValues(Object.fromEntries(groups), (members) => ({ hosts: members })),
  };
}

export function inventoryToYaml({ hosts, groups }: Inventory): string {
  const unsafe = (text: string) => Object.assign(new Scalar(text), { tag: '!unsafe', type: Scalar.QUOTE_DOUBLE });
  const all = {
    hosts: new Map([...hosts].map(([name, variables]) => [name, markTemplatesUnsafe(variables, unsafe)])),
    children: new Map([...groups].map(([name, members]) => [name, { hosts: new Map(members.map((it) => [it, {}])) }])),
  };
  // Ansible reads YAML 1.1, where "no" and "1:30" are not text.
  return toPrintableYaml({ all }, { compat: 'yaml-1.1', aliasDuplicateObjects: false, lineWidth: 0 }).trimEnd();
}
