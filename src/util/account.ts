/** The user that runs vmctl. Containers often run under a uid with no passwd entry, which has no name and no home. */

import { userInfo } from 'node:os';
import { join } from 'node:path';

export function passwdEntry() {
  try {
    return userInfo();
  } catch {
    return undefined;
  }
}

export function userName(): string | undefined {
  return passwdEntry()?.username;
}

export function homeDirectory(): string | undefined {
  return process.env.HOME || passwdEntry()?.homedir || undefined;
}

/** A path in the home folder, if there is one. */
export function inHome(...parts: string[]): string | undefined {
  const home = homeDirectory();
  return home && join(home, ...parts);
}
