import { readFileSync } from 'node:fs';
import * as z from 'zod';
import { defineDriver, localPath } from '../../sdk/index.ts';
import { messageOf, UserError } from '../../util/errors.ts';
import { OvirtClient } from './api/client.ts';
import { affinityGroup } from './kinds/affinity-group.ts';
import { disk } from './kinds/disk/kind.ts';
import { network } from './kinds/network.ts';
import { tag } from './kinds/tag.ts';
import { template } from './kinds/template.ts';
import { vm } from './kinds/vm/kind.ts';
import { vnicProfile } from './kinds/vnic-profile.ts';

const settings = z.strictObject({
  url: z.string().optional().describe('Such as https://engine.example.org/ovirt-engine/api. Defaults to OVIRT_URL.'),
  username: z.string().optional().describe('With its profile, such as admin@internal. Defaults to OVIRT_USERNAME.'),
  password: z.string().optional().describe('Defaults to OVIRT_PASSWORD. It is not stored.'),
  ca_file: localPath.optional().describe("The engine's authority. Defaults to OVIRT_CAFILE, then to the system's."),
  insecure: z
    .boolean()
    .optional()
    .describe('Accepts any certificate, so that anyone on the way can read the password.'),
});

type Settings = z.output<typeof settings>;

function required(given: Settings, field: 'url' | 'username' | 'password'): string {
  const variable = `OVIRT_${field.toUpperCase()}`;
  const value = given[field] ?? process.env[variable];
  if (value) return value;
  throw new UserError(`oVirt needs a ${field}`, `Set ${variable}, or ${field} under providers.ovirt.`);
}

/** Takes the engine's address with or without the path of its API. */
function apiUrl(given: Settings): string {
  const text = required(given, 'url');
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== 'https:' || url.username || url.password) {
    const remedy = 'Write it like https://engine.example.org/ovirt-engine/api, with no user or password in it.';
    throw new UserError('the oVirt url is not a plain https URL', remedy);
  }
  return `${url.origin}${url.pathname.replace(/(\/api(\/v4)?)?\/*$/, '') || '/ovirt-engine'}/api`;
}

function authority({ ca_file = process.env.OVIRT_CAFILE }: Settings): string | undefined {
  if (!ca_file) return undefined;
  try {
    const pem = readFileSync(ca_file, 'utf8');
    if (pem.includes('BEGIN CERTIFICATE')) return pem;
    throw new Error(`${ca_file} holds no PEM certificate`);
  } catch (error) {
    throw new UserError(`cannot read the oVirt CA file: ${messageOf(error)}`, 'Check OVIRT_CAFILE or ca_file.');
  }
}

export const driver = defineDriver<OvirtClient, Settings>({
  name: 'ovirt',
  description: 'oVirt 4.3 and later, through the API of its engine.',
  settings,
  credentials: ['password'],
  kinds: [disk, template, vm, network, vnicProfile, tag, affinityGroup],
  locate(given) {
    const url = apiUrl(given);
    return { endpoint: url, remember: { url, username: given.username, insecure: given.insecure } };
  },
  connect: async (given) =>
    OvirtClient.connect({
      url: apiUrl(given),
      username: required(given, 'username'),
      password: required(given, 'password'),
      tls: { ca: authority(given), insecure: given.insecure },
    }),
});
