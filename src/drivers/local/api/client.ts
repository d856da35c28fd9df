import { resolve } from 'node:path';
import { expandHome } from '../../../util/directories.ts';

/** The machine that runs vmctl. The state holds paths as they were written, so a project can move between checkouts. */
export class LocalClient {
  constructor(readonly directory: string) {}

  absolute(path: string): string {
    return resolve(this.directory, expandHome(path));
  }

  close(): void {}
}
