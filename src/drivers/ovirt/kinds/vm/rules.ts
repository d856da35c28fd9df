/** What each change to a VM costs. */

import {
  type Effect,
  type FieldChange,
  type KindMeta,
  type Observation,
  type Rule,
  unlessDropped,
} from '../../../../sdk/index.ts';
import { guestRules } from '../../../../toolkit/machine/fields.ts';
import { deferrableRestart, defersRestart, powerRule } from '../../../../toolkit/machine/power/fields.ts';
import { isRecord } from '../../../../util/json.ts';
import { MiB } from '../../../../util/units.ts';
import { sizeRule } from '../disk/schema.ts';
import { descriptionRule } from '../shared/fields.ts';
import { seedRule } from './keep-data/reseed.ts';
import { ADDRESS_FIELDS, type AttachedDisk, type VmSpec } from './schema.ts';
import { MAX_SOCKETS } from './settings.ts';

type Seen = Observation<VmSpec> | undefined;

const MEMORY_STEP = 256 * MiB;

/** Only growth is hot-plugged. Guests often refuse to give up a CPU or memory, and the engine does not report that. */
export function isHotPluggable({ path, before, after }: FieldChange, seen: Seen): boolean {
  if (!seen || seen.attributes.restart_pending) return false;
  if (typeof before !== 'number' || typeof after !== 'number' || after < before) return false;
  const { memory_policy, hugepages, topology } = seen.values;
  if (path[0] === 'memory')
    return (after - before) % MEMORY_STEP === 0 && after <= (memory_policy?.max ?? 0) && !hugepages;
  if (path[0] !== 'vcpus') return path[1] === 'sockets';
  const sockets = after / ((topology?.cores ?? 1) * (topology?.threads ?? 1));
  return Number.isInteger(sockets) && sockets <= MAX_SOCKETS;
}

function nextRunEffect(change: FieldChange, observed: Observation | undefined): Effect {
  const seen = observed as Seen;
  if (seen?.values.running === false) return 'none';
  if (isHotPluggable(change, seen)) return 'live';
  return deferrableRestart(observed);
}

/** Dropping such a field from the manifest keeps its value, since the template's value is no longer known. */
function hardwareEffect(change: FieldChange, seen: Observation | undefined): Effect {
  return change.after === undefined ? 'ignore' : nextRunEffect(change, seen);
}

const hardware: Rule = { effect: hardwareEffect };

/** Consoles are removed only while the VM is off, so that cannot wait for its next run. */
function graphicsEffect(change: FieldChange, seen: Observation | undefined): Effect {
  return [undefined, 'vnc', 'spice'].some((value) => value === change.after) ? hardwareEffect(change, seen) : 'restart';
}

/** The engine deletes a TPM's state with it. One that still waits for the next run has none. */
function tpmEffect(change: FieldChange, seen: Observation | undefined): Effect {
  if (change.after === true || change.after === undefined) return hardwareEffect(change, seen);
  if (seen ? seen.values.tpm : change.before) return 'data-loss';
  return change.after === false ? 'none' : nextRunEffect(change, seen);
}

function diskEffect({ path: [, name, field], before, after }: FieldChange, seen: Observation | undefined): Effect {
  if (name === undefined) return 'restart';
  const attached = (seen as Seen)?.values.disks?.find((disk) => disk.name === name);
  const whole = [before, after].find(isRecord) as Partial<AttachedDisk> | undefined;
  const disk = field === undefined ? whole : attached;
  // A new root disk replaces the VM. A root disk that was only detached is attached again.
  const isNew = field === 'disk' || (field === undefined && typeof whole?.disk?.$to !== 'string');
  if (name === 'root' && disk?.owned && isNew) return 'replace';
  if (field === 'owned') return 'none';
  return (field ?? 'disk') === 'disk' && String(disk?.interface).startsWith('virtio') && !disk?.bootable
    ? 'live'
    : 'restart';
}

/** Only the template's disks tie a VM to a domain, and they may have been moved by hand. An inline disk moves itself. */
function domainEffect({ after }: FieldChange, seen: Observation | undefined): Effect {
  const domains = (seen as Seen)?.values.inherited_domains;
  return domains?.every(({ $to, name }) => after === $to || after === name) ? 'none' : 'replace';
}

function interfaceEffect({ path: [, , field], after }: FieldChange): Effect {
  if (ADDRESS_FIELDS.some((name) => name === field)) return 'none';
  return after === undefined && (field === 'mac' || field === 'model') ? 'ignore' : 'live';
}

export const rules: KindMeta<VmSpec>['rules'] = {
  ...guestRules,
  cloud_init: seedRule,
  name: 'none',
  description: descriptionRule,
  cluster: {
    effect: ({ before, after }, _, applied) =>
      after === applied.cluster
        ? {
            refuse: `cannot be restored: the VM was moved to ${before} by hand`,
            remedy: 'Write that here, or move the VM back.',
          }
        : {
            refuse: 'cannot change in place',
            remedy: 'Move the VM in the engine first. Or use --replace, which loses its data.',
          },
  },
  template: {
    effect: 'replace',
    keepingData: {
      refuse: 'cannot change, since the disks that keep_data keeps come from it',
      remedy:
        "If only the template's storage_domain is new, give it keep_data too. Or use --replace, which loses the data.",
    },
  },
  clone: 'replace',
  storage_domain: {
    effect: domainEffect,
    keepingData: ({ after }) => (after === undefined ? 'none' : 'live'),
    caveats: ({ after }, { template }) =>
      after === undefined && template ? ['the disks from its template stay where they are'] : [],
  },
  format: 'replace',
  sparse: 'replace',
  // Without its instance type, a VM keeps the sizes that it has.
  instance_type: { effect: (change, seen) => (change.after === undefined ? 'none' : nextRunEffect(change, seen)) },
  root_size: sizeRule,
  type: hardware,
  os_type: unlessDropped('none'),
  firmware: hardware,
  memory: hardware,
  memory_policy: hardware,
  vcpus: hardware,
  topology: hardware,
  cpu_mode: hardware,
  serial_console: hardware,
  graphics: { effect: graphicsEffect },
  tpm: { effect: tpmEffect },
  delete_protected: 'none',
  boot: hardware,
  hugepages: { effect: nextRunEffect },
  custom_properties: { effect: nextRunEffect },
  high_availability: 'none',
  placement: { effect: 'live', unordered: true },
  disks: { identify: 'name', effect: diskEffect },
  cdrom: 'live',
  interfaces: { identify: 'name', effect: interfaceEffect, affects: ['ip', 'ips', 'macs'] },
  addressing: { ...seedRule, from: ['interfaces'], affects: ['ip', 'ips'] },
  dns: seedRule,
  dns_search: seedRule,
  tags: { effect: 'none', unordered: true },
  affinity_groups: { effect: 'live', unordered: true },
  running: powerRule,
  // Switching back to `restart` also applies the settings that have been waiting.
  restart_policy: {
    effect: ({ after }) => (defersRestart({ restart_policy: after }) ? 'none' : 'restart'),
    affects: ['restart_pending'],
  },
  shutdown_timeout: 'none',
  force_off: 'none',
  shared_disks: 'transient',
  template_system: 'transient',
  inherited_domains: 'transient',
};
