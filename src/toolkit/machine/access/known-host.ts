/**
 * The host key of a machine that no apply has logged in to. `vmctl ssh` takes no lock, so it keeps the key for the user
 * alone, in a known_hosts file that OpenSSH can share.
 */
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { KnownHost, StepContext, Tracked } from '../../../sdk/index.ts';
import { writeAtomically } from '../../../util/atomic-file.ts';
import { userStateDirectory } from '../../../util/directories.ts';
import { messageOf, UserError } from '../../../util/errors.ts';
import type { GuestNotes, GuestSpec } from '../fields.ts';
import { setsHostKeys } from '../first-boot/reseed.ts';
import { bareKey } from '../readiness/route.ts';

type Subject = Pick<Tracked<unknown, GuestNotes>, 'mark' | 'notes' | 'firstToken'>;

/** The token is new for each replacement, and so is its key. */
function placeOf({ mark, firstToken = mark.token }: Subject): KnownHost {
  return { file: join(userStateDirectory(), 'known-hosts', firstToken), alias: `vmctl-${firstToken}` };
}

export function keptHostKey(object: Subject): string | undefined {
  const { file } = placeOf(object);
  return (existsSync(file) && bareKey(readFileSync(file, 'utf8')).trim()) || undefined;
}

/** Without a key, it only makes the folder, so that OpenSSH can write the file. */
export function keepHostKey(object: Subject, key: string | undefined): void {
  const { file, alias } = placeOf(object);
  try {
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    if (key === undefined || key === keptHostKey(object)) return;
    writeAtomically(file, (temporary) => writeFileSync(temporary, `${alias} ${key}\n`), `.${process.pid}.tmp`);
  } catch (error) {
    throw new UserError(`cannot keep its host key: ${messageOf(error)}`, 'Set XDG_STATE_HOME to a writable folder.');
  }
}

/** Brings the file up to date with the key that the manifest or the state has. */
export function knownHost(object: Subject, { ssh }: GuestSpec): KnownHost {
  keepHostKey(object, ssh?.host_key ? bareKey(ssh.host_key) : object.notes.host_key);
  return placeOf(object);
}

/** Call it before a machine boots with new first-boot data. If that may change its host keys, the next login learns them. */
export async function forgetReplacedHostKey(
  { object, note }: Pick<StepContext<unknown, unknown, GuestNotes>, 'note'> & { readonly object: Subject },
  { cloud_init }: Pick<GuestSpec, 'cloud_init'>,
): Promise<void> {
  if (cloud_init && !setsHostKeys(cloud_init)) return;
  rmSync(placeOf(object).file, { force: true });
  await note({ host_key: undefined });
}
