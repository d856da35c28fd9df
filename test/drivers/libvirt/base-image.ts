import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, vi } from 'vitest';
import { applyIn, planIn } from '../../../fixtures/in-process.ts';
import type { RunningLab } from '../../../fixtures/labs/labs.ts';
import { inventory, outside } from '../../../fixtures/labs/libvirt/witness.ts';
import { DRIVERS } from '../../../src/drivers/index.ts';
import { Channel } from '../../../src/drivers/libvirt/api/rpc/channel.ts';
import { LibvirtError } from '../../../src/drivers/libvirt/api/rpc/errors.ts';
import { domains, volumes } from '../../../src/drivers/libvirt/api/rpc/procedures.ts';
import { openStore } from '../../../src/state/open.ts';
import { HostError } from '../../../src/util/errors.ts';
import { newProject } from '../../support/lab.ts';

const WRITES: unknown[] = [volumes.create, volumes.upload, volumes.delete, domains.define, domains.undefine];

/** The base of each overlay, read from the qcow2 headers themselves, or "missing". */
function basesOnDisk(lab: RunningLab): Record<string, string> {
  const folder = outside(lab, '/var/lib/libvirt/images/default');
  const entries = readdirSync(folder).flatMap((name) => {
    const file = readFileSync(join(folder, name));
    if (file.toString('latin1', 0, 3) !== 'QFI') return [];
    const at = Number(file.readBigUInt64BE(8));
    const base = outside(lab, file.toString('utf8', at, at + file.readUInt32BE(16)));
    return [[name, existsSync(base) ? readFileSync(base, 'latin1').slice(0, 4) || 'missing' : 'missing']];
  });
  return Object.fromEntries(entries);
}

/** Changes the base of two overlays repeatedly. In round N, the Nth write to the host fails. */
export async function changeBaseFailingEachStep(
  lab: RunningLab,
  name: 'new' | 'same',
  fault: 'refused' | 'unanswered',
) {
  const project = newProject(lab.env);
  const { directory, env } = project;
  for (const [key, value] of Object.entries(env)) vi.stubEnv(key, value);
  const setting = { directory, drivers: DRIVERS, store: await openStore({ directory, stack: 'default' }) };
  const label = (version: number) => String(version).padStart(4, 'v');
  const declare = (version: number) =>
    project.write(Buffer.alloc(4096, label(version)), `${version}.img`).write({
      resources: {
        store: { kind: 'libvirt.pool', name: 'default' },
        base: { kind: 'libvirt.volume', name: name === 'new' ? `base-${version}` : 'base', source: `${version}.img` },
        top: { kind: 'libvirt.volume', name: 'top', base: '${{ base }}' },
        vm: { kind: 'libvirt.domain', name: 'vm', running: false, disks: [{ base: '${{ base }}' }] },
      },
    });
  const converge = async (version: number) => {
    expect((await applyIn(setting, { parallelism: 1 })).failures).toEqual([]);
    expect(Object.values(basesOnDisk(lab))).toEqual([label(version), label(version)]);
    expect((await inventory(lab)).filter((line) => line.startsWith('file'))).toHaveLength(3);
    expect((await planIn(setting)).changes).toEqual([]);
  };
  declare(0);
  await converge(0);

  const orphans: string[] = [];
  let writesToGo = 0;
  const { call } = Channel.prototype;
  const spy = vi.spyOn(Channel.prototype, 'call').mockImplementation(async function (this: Channel, ...args) {
    if (!WRITES.includes(args[0])) return call.apply(this, args);
    const fails = --writesToGo === 0;
    if (fails && fault === 'refused') throw new LibvirtError(1, 'injected');
    const result = await call.apply(this, args);
    for (const [overlay, base] of Object.entries(basesOnDisk(lab))) if (base === 'missing') orphans.push(overlay);
    if (fails) throw new HostError('injected', 'unknown');
    return result;
  });
  onTestFinished(() => {
    spy.mockRestore();
    vi.unstubAllEnvs();
  });

  let step = 0;
  for (let failed = true; failed; ) {
    writesToGo = ++step;
    declare(step);
    const { failures } = await applyIn(setting, { parallelism: 1 });
    failed = writesToGo <= 0;
    expect(failures.length > 0).toBe(failed);
    writesToGo = 0;
    await converge(step);
    expect(orphans, `with a failure at call ${step}`).toEqual([]);
  }
  // Three volumes and a domain are deleted and created, and one volume is uploaded.
  expect(step).toBeGreaterThan(9);
  await project.destroy();
  expect(await inventory(lab)).toEqual([]);
}
