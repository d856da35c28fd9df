/** Which addresses count as those of this boot, against scripted hosts. */
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { SeenAddress } from '../../../src/sdk/index.ts';
import { Evidence, notingLeases } from '../../../src/toolkit/machine/evidence.ts';
import { MAC, machine, source } from './scripted.ts';

const interfaces = [{ name: 'front', mac: MAC }];
const lease = (address: string, expires?: number): SeenAddress => ({ mac: MAC, address, record: 'lease', expires });
const neighbour = (address: string): SeenAddress => ({ mac: MAC, address, record: 'neighbour' });
const assigned = (address: string): SeenAddress => ({ mac: MAC, address, record: 'assignment' });

/** Returns the record of a machine that was started from `state` while the host had these leases. */
async function startedWith(leases: SeenAddress[], state = 'stopped', ips: string[] = []) {
  const object = { notes: {}, attributes: { ips } };
  const context = { object, note: async (more: object) => void Object.assign(object.notes, more) };
  await notingLeases(context, { state: async () => state, start: async () => {} }, async () => leases).start();
  return object;
}

/** Returns what counts of the last reading. Each is whether the guest has sent anything, and what the host shows. */
async function counted(object, ...readings: [boolean | undefined, ...SeenAddress[]][]) {
  let sent: boolean | undefined;
  const evidence = new Evidence({ interfaces, hasSent: async () => sent }, object);
  let addresses: string[] = [];
  for (const [hasSent, ...shown] of readings) {
    sent = hasSent;
    addresses = (await evidence.weigh(shown)).flatMap(({ address, doubt }) => (doubt ? [] : address));
  }
  return addresses;
}

test('a lease from before the start counts only once it has been renewed', async () => {
  const object = await startedWith([lease('10.0.0.5', 100)], 'stopped', ['10.0.0.5']);
  expect(await counted(object, [true, lease('10.0.0.5', 100)])).toEqual([]);
  expect(await counted(object, [true, lease('10.0.0.5', 100)], [true, neighbour('10.0.0.5')])).toEqual([]);
  expect(await counted(object, [true, lease('10.0.0.5', 130)])).toEqual(['10.0.0.5']);
  expect(await counted(object, [false, { mac: MAC, address: '10.0.0.5' }])).toEqual(['10.0.0.5']);
});

test('a longer lease from before the start does not hide a new one', async () => {
  const old = lease('10.0.0.5', 86_400);
  expect(await counted(await startedWith([old]), [true, lease('10.0.0.6', 4000), old])).toEqual(['10.0.0.6']);
});

test('the leases are in the state before the machine starts', async () => {
  const calls: string[] = [];
  const context = { object: { notes: {} }, note: async () => void calls.push('note') };
  const power = { state: async () => 'stopped', start: async () => void calls.push('start') };
  await notingLeases(context, power, async () => [lease('10.0.0.5', 100)]).start();
  expect(calls).toEqual(['note', 'start']);
});

test('a guest that vmctl did not boot keeps its lease, if it has sent anything since its start', async () => {
  for (const object of [undefined, await startedWith([lease('10.0.0.5', 100)], 'saved')]) {
    expect(await counted(object, [true, lease('10.0.0.5', 100)])).toEqual(['10.0.0.5']);
    expect(await counted(object, [undefined, lease('10.0.0.5', 100)])).toEqual(['10.0.0.5']);
    expect(await counted(object, [false, lease('10.0.0.5', 100)])).toEqual([]);
    expect(await counted(object, [false, lease('10.0.0.5', 100)], [true, lease('10.0.0.5', 100)])).toEqual([
      '10.0.0.5',
    ]);
  }
});

test('of several leases for one MAC, the one that ends last counts, in each family', async () => {
  const leases = [lease('10.0.0.5', 100), lease('10.0.0.6', 200), lease('fd00::5', 50)];
  expect(await counted(undefined, [true, ...leases])).toEqual(['10.0.0.6', 'fd00::5']);
});

test.each([neighbour, lease])(
  "an undated record from before the first packet counts only for the machine's own address",
  async (record) => {
    const [successor, restarted] = [await startedWith([]), await startedWith([], 'stopped', ['10.0.0.5'])];
    const [old, fresh] = [record('10.0.0.5'), record('10.0.0.6')];
    expect(await counted(successor, [false, old], [true, old, fresh])).toEqual(['10.0.0.6']);
    expect(await counted(restarted, [false, old])).toEqual([]);
    expect(await counted(restarted, [false, old], [true, old])).toEqual(['10.0.0.5']);
  },
);

test('an assigned address waits for a packet where the host counts them, and the user is told how little it shows', async () => {
  const { ready, notices, timesOut } = machine();
  const guest = { interfaces, sources: [source('the manifest', [assigned('10.0.0.5')])] };
  await expect(ready({ wait_for: 'ip' }, { ...guest, hasSent: async () => false, ...timesOut })).rejects.toThrow(
    'the guest has sent no packet since it was started',
  );
  await ready({ wait_for: ['ip', 'agent'] }, { ...guest, agent: async () => true });
  expect(notices).toEqual([]);
  await ready({ wait_for: 'ip' }, { ...guest, hasSent: async () => true });
  await ready({ wait_for: 'ip' }, guest);
  expect(notices).toEqual([
    expect.stringContaining('so does firmware'),
    expect.stringContaining('Nothing shows whether the guest has booted'),
  ]);
  await expect(ready({ wait_for: 'ip' }, { ...guest, power: { state: async () => 'crashed' } })).rejects.toThrow(
    /^it crashed while vmctl waited for an address/,
  );
});

test('an answer at a fixed address counts only if this guest has sent something', async () => {
  const server = createServer((socket) => socket.destroy());
  onTestFinished(() => void server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const spec = { wait_for: { port: (server.address() as AddressInfo).port }, ssh: { host: '127.0.0.1' } };
  const { ready, timesOut } = machine();
  const guest = { interfaces: [{ name: 'front', mac: MAC, ip: '127.0.0.1' }], ...timesOut };
  await expect(ready(spec, { ...guest, hasSent: async () => false })).rejects.toThrow('another machine answered');
  await ready(spec, { ...guest, hasSent: async () => true });
});

test('a URL with the address of an earlier boot is not asked', async () => {
  const { ready, object, timesOut } = machine();
  object.attributes = { ips: ['10.0.0.5'] };
  const tunnel = vi.fn();
  const guest = {
    interfaces,
    sources: [source('the agent', [{ mac: MAC, address: '10.0.0.6' }])],
    tunnel,
    ...timesOut,
  };
  await expect(ready({ wait_for: { http: 'http://10.0.0.5/' } }, guest)).rejects.toThrow('no longer has the address');
  expect(tunnel).not.toHaveBeenCalled();
});
