/** The fields for first-boot data, readiness and provisioning, which every kind of machine has. */
import * as z from 'zod';
import type { FieldRule, Refusal } from '../../sdk/index.ts';
import { duration, localPath, secret, textLike } from '../../sdk/index.ts';

/** For first-boot data that a guest reads only once. */
export const READ_ONCE: Refusal = {
  refuse: 'is read only at the first boot, so new data would do nothing on the disk that keep_data keeps',
  remedy: 'List it in lifecycle.ignore_changes, or use --replace, which loses the data.',
};

const document = z.union([z.string(), z.record(z.string(), z.unknown())]);
const port = z.int().min(1).max(65535);
const oneLine = textLike(/^[^\r\n]+$/, 'Write it on one line.');
const publicKey = z
  .string()
  .refine((text) => /(^|\s)(ssh|ecdsa|sk)-\S+ AAAA/.test(text) && !text.includes('PRIVATE KEY'), {
    message: 'is not an SSH public key',
    params: { remedy: 'Give the text of a .pub file, such as "ssh-ed25519 AAAA...". file() reads one.' },
  });

const part = z.strictObject({
  content: document.describe('Text, or a map of cloud-config.'),
  type: textLike(/^[\w.+-]+\/[\w.+-]+$/, 'Write it like text/x-shellscript.')
    .optional()
    .describe('Its MIME type. Defaults to what its first line says.'),
  filename: textLike(/^[\w.+-]+$/, 'Use letters, digits, dots and dashes.')
    .optional()
    .describe('Scripts run in the order of these names. Defaults to the order of the list.'),
  merge_type: oneLine.optional().describe('How cloud-init merges it with the parts before it.'),
});

const userData = z.union([z.string(), z.record(z.string(), z.unknown()), z.array(part).min(1)]);

const cloudInit = z.strictObject({
  user_data: userData.optional().describe('Text, passed on as it is; a map of cloud-config; or a list of MIME parts.'),
  vendor_data: userData.optional().describe('Like user_data, which overrides it.'),
  meta_data: document.optional().describe('Text or a map. instance-id and local-hostname are added if missing.'),
  network_config: document.optional().describe('Text or a map, in version 1 or 2 of the format.'),
  hostname: textLike(/^(?!-)[a-z\d-]{1,63}(\.[a-z\d-]{1,63})*$/i, 'Use letters, digits, dashes and dots.')
    .optional()
    .describe('Its host name. Defaults to the name of the machine.'),
  user: textLike(/^[a-z_][\w.-]*$/i, 'Use letters, digits, dashes and underscores.')
    .optional()
    .describe("Renames the image's default user, who gets ssh_keys."),
  ssh_keys: z.array(publicKey).optional().describe('Public keys that may log in as the default user.'),
});

const condition = z.enum(['ip', 'agent', 'ssh', 'cloud_init']);
const listedCondition = condition.describe(
  'A list takes only names. For the rest, write a map, like { ip: true, port: 22 }.',
);

const statusCode = z.int().min(100).max(599);

const httpCheck = z.strictObject({
  url: z.string().min(1).describe('An http or https URL. It gets a GET, and redirects are not followed.'),
  status: z
    .union([statusCode, z.array(statusCode).min(1)])
    .optional()
    .describe('The status that passes, or a list of them. Defaults to any from 200 to 299.'),
  contains: z.string().min(1).optional().describe('Text that the first MiB of the body must hold.'),
  ca: textLike(/-----BEGIN CERTIFICATE-----/, 'Give the text of a PEM certificate. file() reads one.')
    .optional()
    .describe("The authorities to trust, as PEM text. Defaults to the system's."),
  insecure: z.boolean().optional().describe('Accepts any certificate.'),
});

const runOptions = {
  env: z.record(z.string(), z.string()).optional().describe('Environment variables for run.'),
  interpreter: z
    .array(z.string())
    .optional()
    .describe('Gets run as its last argument. Defaults to [/bin/sh, -ec]. With [], SSH sends run as it is.'),
  hide_output: z.boolean().optional().describe('Keeps what the command prints out of progress lines and errors.'),
};

const commandCheck = z.strictObject({
  run: z.string().min(1).describe('A command or script to run in the guest.'),
  sudo: z.boolean().optional().describe('Runs it as root, through sudo without a password.'),
  timeout: duration.optional().describe('A limit for each try. Defaults to 1m.'),
  ...runOptions,
});

const conditions = z.strictObject({
  ip: z
    .union([
      z.boolean(),
      z.strictObject({
        family: z.enum(['ipv4', 'ipv6', 'both']).optional().describe('Defaults to either.'),
        interface: z.string().optional().describe('The name or MAC of one interface. Defaults to all of them.'),
      }),
    ])
    .optional()
    .describe('An address on every interface. Loopback and link-local addresses never count.'),
  agent: z.boolean().optional().describe('The guest agent answers.'),
  port: z
    .union([port, z.array(port)])
    .optional()
    .describe('TCP ports that accept a connection.'),
  ssh: z.boolean().optional().describe('An SSH login succeeds.'),
  cloud_init: z
    .union([
      z.boolean(),
      z.strictObject({
        degraded: z
          .enum(['warn', 'fail'])
          .optional()
          .describe('What to do about recoverable errors. Defaults to warn.'),
      }),
    ])
    .optional()
    .describe('cloud-init has finished without an error.'),
  http: z
    .union([z.string().min(1), httpCheck])
    .optional()
    .describe('A URL that answers with success, or a map with details.'),
  command: z
    .union([z.string().min(1), commandCheck])
    .optional()
    .describe('A command that exits with 0 in the guest, or a map with details. It is repeated until it does.'),
});

const step = z.strictObject({
  name: oneLine.optional().describe('What progress lines and errors call the step.'),
  run: z.string().min(1).optional().describe('A command or script to run in the guest.'),
  upload: localPath.optional().describe('A file or folder on this machine, to copy to "to".'),
  content: z.string().optional().describe('Text to write to "to".'),
  to: z.string().min(1).optional().describe('The path in the guest. Missing folders are made.'),
  mode: textLike(/^[0-7]{3,4}$/, 'Write it in octal, like 0644.')
    .optional()
    .describe('The permissions of what is written. Defaults to 0644, or 0755 for an executable file.'),
  sudo: z.boolean().optional().describe('Does the step as root, through sudo without a password.'),
  timeout: duration.optional().describe('A limit for this step, within timeouts.ready.'),
  ...runOptions,
});

const ssh = z.strictObject({
  user: textLike(/^\w[\w.@-]*$/, 'Give the name of an account.')
    .optional()
    .describe('Defaults to cloud_init.user, then to your OpenSSH configuration.'),
  private_key: secret(z.string().min(1))
    .optional()
    .describe('The text of a key. Defaults to your agent and usual key files.'),
  private_key_file: localPath.optional().describe('The path of a key.'),
  password: secret().optional().describe('For a guest that takes no key.'),
  host: textLike(/^[\w:][\w.:%-]*$/, 'Give a name or an address, without a user or a port.')
    .optional()
    .describe('Where to connect. Defaults to the address that the guest has.'),
  port: port.optional().describe('Defaults to 22.'),
  host_key: publicKey.optional().describe('The key that the guest must show. Defaults to the one at the first login.'),
  bastion: z.string().min(1).optional().describe('Jump hosts, written as for ssh -J.'),
  direct: z
    .boolean()
    .optional()
    .describe('Connects from this machine, not through the hypervisor. A host-only address needs a route of its own.'),
});

export const guestFields = {
  cloud_init: cloudInit
    .optional()
    .describe('First-boot data for cloud-init. Changing it replaces the machine, unless lifecycle.keep_data is set.'),
  ignition: document
    .optional()
    .describe('An Ignition config, as JSON text or a map. Changing it replaces the machine.'),
  wait_for: z
    .union([condition, z.array(listedCondition), conditions])
    .optional()
    .describe(
      'What apply waits for: ip, agent, ssh or cloud_init, a list of them, or a map that can also have port, http and command.',
    ),
  provision: z
    .array(step)
    .optional()
    .describe('Files to write and commands to run, once each, after wait_for. A step that is edited runs again.'),
  ssh: ssh.optional().describe('How wait_for and provision reach the guest. It is not stored.'),
};

export type CloudInit = z.output<typeof cloudInit>;
export type UserData = z.output<typeof userData>;
export type Part = z.output<typeof part>;
export type Conditions = z.output<typeof conditions>;
export type HttpCheck = z.output<typeof httpCheck>;
export type CommandCheck = z.output<typeof commandCheck>;
export type ProvisionStep = z.output<typeof step>;
export type SshSettings = z.output<typeof ssh>;

export interface GuestSpec extends z.output<z.ZodObject<typeof guestFields>> {
  /** The full local path of each step's `upload`. The step keeps only the base name, so that no path is stored. */
  upload_paths?: (string | null)[];
  /** The digest of what each `upload` holds, by its destination. */
  uploads?: Record<string, string>;
}

export type GuestNotes = {
  /** The journal name of each provision step, by the digest of what it does. */
  provision?: Record<string, string>;
  /** The SSH host key that the guest showed at the first login. */
  host_key?: string;
  /** The DHCP leases that its MACs had just before vmctl last started it. */
  old_leases?: readonly string[];
};

export const guestRules = {
  cloud_init: 'replace',
  ignition: { effect: 'replace', keepingData: READ_ONCE },
  wait_for: 'none',
  provision: { effect: ({ after }) => (after === undefined ? 'none' : 'live') },
  ssh: 'transient',
  upload_paths: 'transient',
  uploads: { effect: ({ after }) => (after === undefined ? 'none' : 'live'), from: ['provision'] },
} as const satisfies Record<keyof GuestSpec, FieldRule>;

/** `wait_for` in its long form. */
export function conditionsOf({ wait_for = {} }: Pick<GuestSpec, 'wait_for'>): Conditions {
  if (typeof wait_for === 'object' && !Array.isArray(wait_for)) return wait_for;
  return Object.fromEntries([wait_for].flat().map((name) => [name, true]));
}

/** Whether a value of `wait_for` is still the source text of an expression, because it uses `self`. */
export function usesSelf(value: unknown): boolean {
  return /\$\{\{.*\bself\b/.test(JSON.stringify(value ?? null));
}
