import { homedir } from 'node:os';
import { join, resolve } from 'node:path';

/** The machine that runs vmctl. The state holds paths as they were written, so a project can move between checkouts. */
export class LocalClient {
  constructor(readonly directory: string) {}

  absolute(path: string): string {
    return path.startsWith('~/') ? join(homedir(), path.slice(2)) : resolve(this.directory, path);
  }

  close(): void {}
}
