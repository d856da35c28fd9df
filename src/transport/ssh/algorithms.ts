/** Applies the algorithm lists of the SSH config to those that the built-in client has. */
import type { Algorithms, ServerHostKeyAlgorithm } from 'ssh2';
import type { HostConfig, SshContext } from './config.ts';
import { wildcardSource } from './tools.ts';

const HOST_KEY_ALGORITHMS: readonly ServerHostKeyAlgorithm[] = [
  'ssh-ed25519',
  'ecdsa-sha2-nistp256',
  'ecdsa-sha2-nistp384',
  'ecdsa-sha2-nistp521',
  'rsa-sha2-512',
  'rsa-sha2-256',
];
/** Matches a list that holds at least one algorithm of the built-in client. */
const HAS_SUPPORTED = {
  KexAlgorithms: /(^|,)(\*|curve25519|ecdh|diffie)/,
  Ciphers: /(^|,)(\*|aes|chacha20|3des)/,
  MACs: /(^|,)(\*|hmac)/,
  HostKeyAlgorithms: /(^|,)(\*|(ssh-(ed|rsa)|ecdsa|rsa)(?![^,]*-cert))/,
};
const NOTHING = /(?!)/;

/** Edits to the default list, in the form that ssh2 takes. */
interface Edits {
  readonly append: RegExp;
  readonly remove: RegExp;
}

/** `ssh -G` gives a whole list. The config itself may also add with `+` or `^`, or remove with `-`. */
function editsFor(list = '+'): Edits {
  const names = `(${list
    .replace(/^[-+^]/, '')
    .split(',')
    .map(wildcardSource)
    .join('|')})$`;
  if (list.startsWith('-')) return { append: NOTHING, remove: new RegExp(`^${names}`) };
  return { append: new RegExp(`^${names}`), remove: /^[+^]/.test(list) ? NOTHING : new RegExp(`^(?!${names})`) };
}

/** `knownKeys` are the host's. A server has keys of several types, and must be asked for one of these. */
export function algorithmsFor(config: HostConfig, knownKeys: readonly string[], { notice }: SshContext): Algorithms {
  const edits = (option: keyof typeof HAS_SUPPORTED) => {
    const list = config.text(option);
    if (!list || /^[-+^]/.test(list) || HAS_SUPPORTED[option].test(list)) return editsFor(list);
    notice(
      `The built-in SSH client has none of the ${option} that the SSH config allows for ${config.hostname}, so it uses its own. A provider with "ssh: system" obeys the list.`,
    );
    return editsFor();
  };
  const { append, remove } = edits('HostKeyAlgorithms');
  const allowed = [
    ...HOST_KEY_ALGORITHMS.filter((one) => !remove.test(one)),
    ...(append.test('ssh-rsa') ? ['ssh-rsa'] : []),
  ];
  const isKnown = (one: string) => knownKeys.some((key) => key.startsWith(`${one.replace(/^rsa-.*/, 'ssh-rsa')} `));
  // The type declarations of ssh2 lack the regular expressions that its manual describes.
  return {
    serverHostKey: [...allowed.filter(isKnown), ...allowed.filter((one) => !isKnown(one))],
    kex: edits('KexAlgorithms'),
    cipher: edits('Ciphers'),
    hmac: edits('MACs'),
  } as unknown as Algorithms;
}

/** Whether PubkeyAcceptedAlgorithms lets a key of this type be offered. */
export function mayOffer(config: HostConfig, keyType: string): boolean {
  const { remove } = editsFor(config.text('PubkeyAcceptedAlgorithms') ?? config.text('PubkeyAcceptedKeyTypes'));
  const algorithms = keyType === 'ssh-rsa' ? ['rsa-sha2-512', 'rsa-sha2-256', keyType] : [keyType];
  return algorithms.some((one) => !remove.test(one));
}
