import { lstatSync, readlinkSync, realpathSync } from 'node:fs';
import { basename, dirname, isAbsolute, join } from 'node:path';
import { codeOf } from './errors.ts';

/** As many as Linux follows. */
const MOST_LINKS = 40;

function ownerOfLink(path: string): number | undefined {
  try {
    const stats = lstatSync(path);
    return stats.isSymbolicLink() ? stats.uid : undefined;
  } catch {
    return undefined;
  }
}

export function isLink(path: string): boolean {
  return ownerOfLink(path) !== undefined;
}

/** Whoever plants a link decides which file is overwritten, so only the links of this user and of root count. */
function isTrustedLink(path: string): boolean {
  const owner = ownerOfLink(path);
  return owner === 0 || (owner !== undefined && [process.geteuid?.(), Number(process.env.SUDO_UID)].includes(owner));
}

/** The file to write so that a symbolic link at `path` stays one, even if it dangles. Another user's is not followed. */
export function followLinks(path: string): string {
  let target = path;
  for (let followed = 0; isTrustedLink(target); followed++) {
    if (followed === MOST_LINKS) return path;
    const next = readlinkSync(target);
    // Not `join`, which would take `..` without regard to linked folders.
    target = withRealFolder(isAbsolute(next) ? next : `${dirname(target)}/${next}`);
  }
  return target;
}

/** Resolves the links in as much of the path's folder as exists. */
function withRealFolder(path: string): string {
  try {
    return join(realpathSync.native(dirname(path)), basename(path));
  } catch (error) {
    return codeOf(error) === 'ENOENT' ? join(withRealFolder(dirname(path)), basename(path)) : path;
  }
}
