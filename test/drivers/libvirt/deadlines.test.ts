import { Duplex } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Channel } from '../../../src/drivers/libvirt/api/rpc/channel.ts';
import { pools } from '../../../src/drivers/libvirt/api/rpc/procedures.ts';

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
