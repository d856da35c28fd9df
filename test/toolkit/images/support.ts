import { createCipheriv } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import type { ServerOptions } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished, vi } from 'vitest';
import { ImageServer } from '../../../fixtures/image-server.ts';
import { run } from '../../../fixtures/process.ts';
import { obtainImage } from '../../../src/toolkit/images/image.ts';

export const quietly = { signal: new AbortController().signal, progress() {} };

/** Bytes that look random, and are the same for the same seed. */
export function noise(bytes: number, seed = 1): Buffer {
  return createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16)).update(Buffer.alloc(bytes));
}

/** A temporary folder, with the test's own cache in it. */
export function scratch() {
  const folder = mkdtempSync(join(tmpdir(), 'vmctl-images-'));
  vi.stubEnv('VMCTL_CACHE_DIR', join(folder, 'cache'));
  onTestFinished(() => {
    vi.unstubAllEnvs();
    rmSync(folder, { recursive: true, force: true });
  });
  const path = (name: string) => join(folder, name);
  return {
    path,
    write(name: string, content: Buffer | string) {
      writeFileSync(path(name), content);
      return path(name);
    },
    sh: (script: string) => run('sh', ['-ec', script], {}, folder),
  };
}

export async function newServer(tls?: ServerOptions) {
  const server = await ImageServer.start(tls);
  onTestFinished(() => server.stop());
  return server;
}

export async function bytesFrom(source: string, checksum?: string) {
  return readFileSync((await obtainImage({ source, checksum }, quietly)).path);
}
