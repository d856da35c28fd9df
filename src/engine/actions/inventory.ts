/** The machines of a state, and how to log in to them. */
import { dirname, resolve } from 'node:path';
import type { Resource } from '../../manifest/eval/evaluation.ts';
import { compareAddresses } from '../../model/address.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import { isMap, type Value } from '../../model/value.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import { isRecord, own } from '../../util/json.ts';
import type { Session } from '../desired/session.ts';
import { declarationOf } from '../plan/order/rolling.ts';

export interface Machine {
  readonly address: string;
  readonly name: string;
  readonly kind: string;
  readonly id: string;
  readonly provider: string;
  readonly ips: readonly string[];
  /** Its resource, the modules around it, and its tags. */
  readonly groups: readonly string[];
  readonly login: {
    readonly host?: string;
    readonly port?: number;
    readonly user?: string;
    readonly keyFile?: string;
    /** As for `ssh -J`. */
    readonly bastion?: string;
  };
}

const text = (value: unknown) => (typeof value === 'string' && value !== '' ? value : undefined);
const texts = (value: unknown) => (Array.isArray(value) ? value.flatMap((item) => text(item) ?? []) : []);
const entry = (map: unknown, key: string) => (isRecord(map) ? own(map, key) : undefined);

function groupsOf({ address, spec, sensitive }: StoredObject): string[] {
  const path = declarationOf(address).split('.');
  const open = (field: string) => (sensitive.includes(field) ? undefined : spec[field]);
  const listed = text(entry(open('metadata'), 'ansible_groups') ?? entry(open('config'), 'user.ansible_groups'));
  return [
    ...path.map((_, at) => path.slice(0, at + 1).join('_')),
    ...texts(open('tags')),
    ...(listed?.split(/[\s,]+/).filter(Boolean) ?? []),
  ];
}

/** Guests of a hypervisor that is reached by SSH are reached through it. */
function hypervisorOf({ connection }: StoredObject): string | undefined {
  return /^\w+\+(?:lib)?ssh2?:\/\/([^/?]+)/.exec(text(connection.settings.uri) ?? '')?.[1];
}

/** The state keeps no `ssh` settings, so they come from the manifest, as far as it can be evaluated without secrets. */
function setting(resource: Resource | undefined, field: string, key: string): Value | undefined {
  const node = resource?.declaration.fields.get(field)?.value;
  const inner = node?.type === 'map' ? node.entries.get(key)?.value : undefined;
  return new Diagnostics().attempt(() => {
    if (!resource || !node || node.type === 'map') return inner && resource?.evaluate(inner);
    const whole = resource.evaluate(node);
    return isMap(whole) ? own(whole, key) : undefined;
  });
}

/** Asks no host: addresses are as the last apply saw them. */
export async function listMachines({ project, snapshot, recorded }: Session): Promise<Machine[]> {
  const { catalog } = project;
  await catalog.load(snapshot.objects.map(({ connection }) => connection.driver));
  const declared = recorded.root.resources(undefined, (work) => new Diagnostics().attempt(work));
  const resources = new Map(declared.map((resource) => [resource.address, resource]));
  const isMachine = (object: StoredObject) =>
    isCurrent(object) && object.phase !== 'creating' && 'wait_for' in catalog.kind(object.kind).schema.shape;

  return snapshot.objects
    .filter(isMachine)
    .sort((a, b) => compareAddresses(a.address, b.address))
    .map((object) => {
      const { address, kind, id = '', spec, attributes, connection, sensitive } = object;
      const resource = resources.get(address);
      const ssh = (key: string) => setting(resource, 'ssh', key);
      const keyFile = text(ssh('private_key_file'));
      const from = dirname(resource?.declaration.place.file.path ?? '');
      const ips = [...new Set([...texts([attributes.ip]), ...texts(attributes.ips)])];
      return {
        address,
        name: (sensitive.includes('name') ? undefined : text(spec.name)) ?? address,
        kind,
        id,
        provider: connection.provider,
        ips,
        groups: groupsOf(object),
        login: {
          host: text(ssh('host')) ?? ips[0],
          port: Number(ssh('port')) || undefined,
          user: text(ssh('user')) ?? text(setting(resource, 'cloud_init', 'user')),
          keyFile: keyFile && (keyFile.startsWith('~') ? keyFile : resolve(from, keyFile)),
          bastion: text(ssh('bastion')) ?? (ssh('direct') === true ? undefined : hypervisorOf(object)),
        },
      };
    });
}
