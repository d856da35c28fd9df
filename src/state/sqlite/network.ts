/** Tells whether a state is on a network file system, where SQLite's shared memory and perhaps its locks do not work. */

import { readFileSync } from 'node:fs';

/** These pass locks to their server, unless a mount option says otherwise. */
const WITH_LOCKS = /^(nfs4?|cifs|smb3|ceph|gfs2|ocfs2|gpfs|lustre|fuse\.(glusterfs|ceph-fuse|juicefs))$/;
const WITHOUT_LOCKS = /^(afs|beegfs|fuse\.(sshfs|rclone|s3fs|gcsfuse|gvfsd-fuse))$/;
const LOCAL_LOCKS = /^(nolock|local_lock=(all|posix)|nobrl|localflock|localflocks)$/;

export interface NetworkMount {
  readonly type: string;
  /** Whether a lock on one machine holds on the others. */
  readonly sharesLocks: boolean;
}

/** `table` is in the format of /proc/self/mounts, and `path` has no links in it. */
export function networkMountIn(table: string, path: string): NetworkMount | undefined {
  const mounts = table.split('\n').map((line) => {
    const [, escaped = '', type = '', options = ''] = line.split(' ');
    const point = escaped.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number(`0o${octal}`)));
    return { point, type, options: options.split(',') };
  });
  // The sort is stable, so of two mounts on one folder, the later one wins.
  const mount = mounts
    .filter(({ point }) => point === '/' || (point && `${path}/`.startsWith(`${point}/`)))
    .sort((a, b) => a.point.length - b.point.length)
    .at(-1);
  if (!mount || !(WITH_LOCKS.test(mount.type) || WITHOUT_LOCKS.test(mount.type))) return undefined;
  const { type, options } = mount;
  return { type, sharesLocks: WITH_LOCKS.test(type) && !options.some((option) => LOCAL_LOCKS.test(option)) };
}

export function networkMountOf(path: string): NetworkMount | undefined {
  try {
    return networkMountIn(readFileSync('/proc/self/mounts', 'utf8'), path);
  } catch {
    // Only Linux has that table.
    return undefined;
  }
}
