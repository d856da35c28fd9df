import { EventEmitter, once } from 'node:events';
import { Duplex } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { LibvirtClient } from '../../../src/drivers/libvirt/api/client.ts';
import { Channel } from '../../../src/drivers/libvirt/api/rpc/channel.ts';
import { pools } from '../../../src/drivers/libvirt/api/rpc/procedures.ts';
import { openSocket } from '../../../src/drivers/libvirt/api/transports/transport.ts';
import { listen, stalls } from '../../support/peers.ts';

const HOUR_MS = 3_600_000;
const refresh = [
  pools.refresh,
  { pool: { name: 'p', uuid: '00000000-0000-4000-8000-000000000000' }, flags: 0 },
] as const;

/** A mock daemon that sends an empty reply to its first call, when the test tells it to. */
function slowDaemon() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const socket = new Duplex({ read() {}, write: (_, __, done) => done() });
  const reply = Buffer.alloc(28);
  for (const [at, word] of [28, 0x20008086, 1, pools.refresh.number, 1, 0, 0].entries())
    reply.writeUInt32BE(word, at * 4);
  return { channel: new Channel(socket), answer: () => socket.emit('data', reply) };
}

test('a slow call gives up after ten minutes, with its outcome unknown', async () => {
  const call = slowDaemon().channel.call(...refresh);
  vi.advanceTimersByTime(HOUR_MS / 6);
  await expect(call).rejects.toMatchObject({ outcome: 'unknown', message: expect.stringContaining('10m') });
});

test('a call that lasts as long as its data is still answered after hours', async () => {
  const { channel, answer } = slowDaemon();
  const call = channel.callWithoutTimeout(...refresh, new AbortController().signal);
  vi.advanceTimersByTime(5 * HOUR_MS);
  answer();
  await call;
  expect(channel.closed).toBe(false);
});

test('such a call ends with its signal', async () => {
  const controller = new AbortController();
  const call = slowDaemon().channel.callWithoutTimeout(...refresh, controller.signal);
  controller.abort(new Error('interrupted'));
  await expect(call).rejects.toThrow('interrupted');
});

/** The length of a frame of 1 MiB. */
const LONG_FRAME = Buffer.from([0, 0x10, 0, 0]);

test.each(Object.entries(stalls(LONG_FRAME)))(
  'a daemon that %s is given up at the limit of a call, or at an interrupt',
  async (manner, handle) => {
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    onTestFinished(() => void vi.useRealTimers());
    for (const ending of ['timed out after 2m', 'interrupted']) {
      const calls = new EventEmitter();
      const asked = once(calls, 'call');
      const { port, open } = await listen((socket) => handle(socket.once('data', () => calls.emit('call'))));
      const stop = new AbortController();
      const dial = () => openSocket({ host: '127.0.0.1', port }, stop.signal);
      const failed = expect(LibvirtClient.connect({ dial }, 'qemu:///system', stop.signal), manner).rejects.toThrow(
        ending,
      );
      await asked;
      const hungUp = new Promise((done) => [...open][0].on('close', done));
      if (ending === 'interrupted') stop.abort(new Error('interrupted'));
      else vi.advanceTimersByTime(120_000);
      await Promise.all([failed, hungUp]);
    }
  },
);
